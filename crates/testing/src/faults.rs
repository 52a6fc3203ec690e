//! What can go wrong between clients and the API server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_ambient::Random;
use coracle_client::Transport;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tower::{BoxError, ServiceExt};

type Reply = Response<UnsyncBoxBody<Bytes, BoxError>>;

const EXPIRED: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","#,
    r#""reason":"Expired","code":410,"message":"a fault has expired this watch"}}"#,
    "\n"
);

/// A request that a fault may strike.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// Who makes it.
    pub user: &'a str,
    /// The request itself.
    pub request: &'a Request<Bytes>,
}

impl Call<'_> {
    /// The path of its URL, such as `/api/v1/namespaces/default/pods/web/status`.
    pub fn path(&self) -> &str {
        self.request.uri().path()
    }

    /// Whether it may change something.
    pub fn is_write(&self) -> bool {
        !self.request.method().is_safe()
    }

    /// Whether it asks for a stream of changes.
    pub fn is_watch(&self) -> bool {
        self.request.uri().query().is_some_and(|query| query.split('&').any(|part| part == "watch=true"))
    }
}

/// What befalls a request. A watch's rules are consulted again for each batch of its events.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// It fails, and has no effect. A watch is cut.
    LoseRequest,
    /// It is answered with this HTTP status, such as 409 or 500, and has no effect. A watch is cut.
    Refuse(StatusCode),
    /// It takes effect, and then fails. A watch is cut.
    LoseReply,
    /// It, or the batch of events, is held up for this long.
    Delay(Duration),
    /// It, or the batch of events, is held up for a random time below this.
    Jitter(Duration),
    /// A watch ends with 410 in place of its next events, so that its client must list again.
    Expire,
    /// It takes effect, and the controllers and the scheduler restart before they learn of that. Any other client
    /// loses the reply.
    Crash,
    /// Its whole reply is passed through this function. It leaves a watch alone.
    Distort(fn(Bytes) -> Bytes),
}

type Rule = Arc<dyn Fn(&Call) -> Option<Fault> + Send + Sync>;
type Witness = Arc<dyn Fn(&Call) + Send + Sync>;

/// The rules by which faults strike in a [`TestCluster`](crate::TestCluster). Clones share them.
#[derive(Clone)]
pub struct Faults(Arc<Shared>);

struct Shared {
    rules: Mutex<Vec<Rule>>,
    witnesses: Mutex<Vec<Witness>>,
    random: Random,
    crash: Notify,
    /// Each value that is sent ends the watches that are open then.
    interruptions: watch::Sender<Fault>,
}

impl Faults {
    pub(crate) fn new(random: Random) -> Self {
        let (crash, interruptions) = (Notify::new(), watch::Sender::new(Fault::Expire));
        Self(Arc::new(Shared { rules: Mutex::default(), witnesses: Mutex::default(), random, crash, interruptions }))
    }

    /// Adds a rule. They are asked in order, up to the first that names a fault.
    pub fn add(&self, rule: impl Fn(&Call) -> Option<Fault> + Send + Sync + 'static) {
        self.0.rules.lock().push(Arc::new(rule));
    }

    /// Adds the rule that `fault` strikes this share of the chosen calls, as the cluster's seed decides.
    pub fn strike(&self, share: f64, chosen: impl Fn(&Call) -> bool + Send + Sync + 'static, fault: Fault) {
        let random = self.0.random.clone();
        self.add(move |call| (chosen(call) && random.fraction() < share).then_some(fault));
    }

    /// Calls `witness` for each request that the server has carried out, also if a fault then takes the reply.
    pub fn on_success(&self, witness: impl Fn(&Call) + Send + Sync + 'static) {
        self.0.witnesses.lock().push(Arc::new(witness));
    }

    /// Removes every rule.
    pub fn clear(&self) {
        self.0.rules.lock().clear();
    }

    /// Breaks every watch that is open now, as a lost connection would.
    pub fn cut_watches(&self) {
        self.0.interruptions.send_replace(Fault::LoseReply);
    }

    /// Ends every watch that is open now with 410, so that its client must list again.
    pub fn expire_watches(&self) {
        self.0.interruptions.send_replace(Fault::Expire);
    }

    /// Restarts the controllers and the scheduler.
    pub fn crash(&self) {
        self.0.crash.notify_one();
    }

    pub(crate) async fn crashed(&self) {
        self.0.crash.notified().await;
    }

    pub(crate) fn around(&self, user: &str, server: Transport) -> Transport {
        let (faults, user) = (self.clone(), Arc::<str>::from(user));
        Transport::new(tower::service_fn(move |request| -> BoxFuture<'static, _> {
            Box::pin(faults.clone().send(user.clone(), server.clone(), request))
        }))
    }

    /// Waits out a delay, and returns any other fault.
    async fn consult(&self, call: &Call<'_>) -> Option<Fault> {
        // A rule may change the rules.
        let rules = self.0.rules.lock().clone();
        let fault = rules.iter().find_map(|rule| rule(call));
        let delay = match fault {
            Some(Fault::Delay(time)) => time,
            Some(Fault::Jitter(longest)) => longest.mul_f64(self.0.random.fraction()),
            _ => return fault,
        };
        tokio::time::sleep(delay).await;
        None
    }

    async fn send(self, user: Arc<str>, server: Transport, request: Request<Full<Bytes>>) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let call = Call { user: &user, request: &request };
        let fault = self.consult(&call).await;
        match fault {
            Some(Fault::LoseRequest) => return Err("a fault has lost the request".into()),
            Some(Fault::Refuse(code)) => return refusal(code),
            _ => {}
        }
        let sending: BoxFuture<_> = Box::pin(server.oneshot(request.clone().map(Full::new)));
        let (head, body) = sending.await?.into_parts();
        if head.status.is_success() {
            let witnesses = self.0.witnesses.lock().clone();
            witnesses.iter().for_each(|witness| witness(&call));
        }
        let body = match fault {
            Some(Fault::LoseReply) => return Err("a fault has lost the reply".into()),
            Some(Fault::Crash) => {
                self.crash();
                // By then, the components are gone.
                tokio::time::sleep(Duration::from_secs(1)).await;
                return Err("a fault has lost the reply".into());
            }
            Some(Fault::Distort(distort)) if !call.is_watch() => {
                Full::new(distort(body.collect().await?.to_bytes())).map_err(Into::into).boxed_unsync()
            }
            _ if call.is_watch() && head.status.is_success() => self.follow(user, request, body),
            _ => body,
        };
        Ok(Response::from_parts(head, body))
    }

    fn follow(
        self,
        user: Arc<str>,
        request: Request<Bytes>,
        events: UnsyncBoxBody<Bytes, BoxError>,
    ) -> UnsyncBoxBody<Bytes, BoxError> {
        let open = (self.0.interruptions.subscribe(), self, user, request, BodyStream::new(events));
        let frames = stream::unfold(Some(open), |open| async {
            let (mut interruptions, faults, user, request, mut events) = open?;
            let next = tokio::select! {
                biased;
                Ok(()) = interruptions.changed() => None,
                frame = events.next() => Some(frame?),
            };
            let fault = match next {
                Some(_) => faults.consult(&Call { user: &user, request: &request }).await,
                None => Some(*interruptions.borrow()),
            };
            Some(match fault {
                Some(Fault::LoseRequest | Fault::LoseReply | Fault::Refuse(_)) => {
                    (Err("a fault has cut the watch".into()), None)
                }
                Some(Fault::Expire) => (Ok(Frame::data(EXPIRED.into())), None),
                _ => (next?, Some((interruptions, faults, user, request, events))),
            })
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

fn refusal(code: StatusCode) -> Result<Reply, BoxError> {
    let reason = match code {
        StatusCode::INTERNAL_SERVER_ERROR => "InternalError".into(),
        StatusCode::UNPROCESSABLE_ENTITY => "Invalid".into(),
        _ => code.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    let status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "reason": reason,
        "code": code.as_u16(),
        "message": "a fault has refused the request",
    });
    let body = Full::from(status.to_string()).map_err(Into::into).boxed_unsync();
    Ok(Response::builder().status(code).header(http::header::CONTENT_TYPE, "application/json").body(body)?)
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faults").field("rules", &self.0.rules.lock().len()).finish()
    }
}
