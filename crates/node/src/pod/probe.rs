//! Startup, readiness and liveness probes.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Probe};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tonic::Code;

use super::action::Reach;
use super::config::environment::expand;
use crate::BoxError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeKind {
    Startup,
    Readiness,
    Liveness,
}

impl ProbeKind {
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
        }
    }
}

/// One probe of one run.
pub struct Prober<'a> {
    pub reach: Reach<'a>,
    pub probe: &'a Probe,
}

/// Why a probe did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error("failed: {0}")]
    Failed(BoxError),
    /// It could not be made, which says nothing about the container, and does not count.
    #[error("errored and resulted in unknown state: {0}")]
    Errored(BoxError),
}

impl Prober<'_> {
    /// Probes until enough results in a row contradict `verdict`, and returns the new one.
    pub async fn until_changed(&self, verdict: Option<bool>, on_miss: impl Fn(&Miss)) -> bool {
        let mut ticks = interval(seconds(self.probe.period_seconds.unwrap_or(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut streak = (true, 0_i32);
        loop {
            ticks.tick().await;
            let passed = match self.once().await.inspect_err(&on_miss) {
                Err(Miss::Errored(_)) => continue,
                result => result.is_ok(),
            };
            streak = (passed, if streak.0 == passed { streak.1.saturating_add(1) } else { 1 });
            let needed = if passed {
                self.probe.success_threshold.unwrap_or(1)
            } else {
                self.probe.failure_threshold.unwrap_or(3)
            };
            if streak.1 >= needed && verdict != Some(passed) {
                return passed;
            }
        }
    }

    async fn once(&self) -> Result<(), Miss> {
        let patience = seconds(self.probe.timeout_seconds.unwrap_or(1));
        let Self { reach, probe } = self;
        if let Some(exec) = &probe.exec {
            let literals =
                reach.container.env.iter().flatten().filter_map(|it| Some((it.name.clone(), it.value.clone()?)));
            let variables = literals.collect();
            let command = exec.command.iter().flatten().map(|word| expand(word, &variables).unwrap_or(word.clone()));
            return match reach.exec(command.collect(), patience.as_secs().cast_signed()).await {
                Ok(ended) => ended.map_err(|(_, output)| Miss::Failed(output.into())),
                Err(error) if error.code == Code::DeadlineExceeded => {
                    Err(Miss::Failed(format!("command timed out after {patience:?}").into()))
                }
                Err(error) => Err(Miss::Errored(error.into())),
            };
        }
        let port = probe.http_get.as_ref().map(|get| &get.port).or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port));
        port.map(|port| reach.port(port)).transpose().map_err(Miss::Errored)?;
        let asked = async {
            match (&probe.http_get, &probe.tcp_socket, &probe.grpc) {
                (Some(get), ..) => match reach.get(get, "kube-probe/1.34").await?.as_u16() {
                    200..400 => Ok(()),
                    status => Err(format!("HTTP probe failed with statuscode: {status}").into()),
                },
                (_, Some(tcp), _) => reach.connect(tcp).await,
                (.., Some(grpc)) => reach.check_health(grpc, patience).await,
                _ => Err("the probe names nothing to do".into()),
            }
        };
        let late = |_| Err(format!("no answer within {patience:?}").into());
        timeout(patience, asked).await.unwrap_or_else(late).map_err(Miss::Failed)
    }
}

fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.max(1).unsigned_abs().into())
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::{BodyExt, Full};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use parking_lot::Mutex;
    use serde_json::{from_value, json};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::cri::Cri;

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_cannot_be_made_never_gives_a_verdict() {
        let (container, cri) = (Container::default(), Cri::new("/nonexistent".as_ref()));
        let reach = Reach { cri: &cri, clock: Default::default(), id: "a", pod_ip: "127.0.0.1", container: &container };
        let probe = from_value(json!({"tcpSocket": {"port": "undeclared"}})).unwrap();
        let (prober, told) = (Prober { reach, probe: &probe }, Mutex::new(String::new()));
        let verdict = prober.until_changed(Some(true), |why| *told.lock() = why.to_string());
        assert!(timeout(Duration::from_secs(600), verdict).await.is_err());
        assert!(told.lock().starts_with("errored") && told.lock().contains("undeclared"));
    }

    #[tokio::test]
    async fn a_grpc_probe_passes_only_while_the_service_says_that_it_serves() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let answer = async |request: http::Request<hyper::body::Incoming>| {
            assert_eq!(request.uri().path(), "/grpc.health.v1.Health/Check");
            let status = if request.collect().await?.to_bytes().ends_with(b"well") { 1 } else { 2 };
            let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let message = Full::new(Bytes::from(vec![0, 0, 0, 0, 2, 8, status]));
            Ok::<_, hyper::Error>(http::Response::new(message.with_trailers(async { Some(Ok(trailers)) })))
        };
        let server = tokio::spawn(async move {
            loop {
                let socket = TokioIo::new(listener.accept().await.unwrap().0);
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(socket, hyper::service::service_fn(answer)));
            }
        });
        let (container, cri) = (Container::default(), Cri::new("/nonexistent".as_ref()));
        let once = async |service| {
            let reach =
                Reach { cri: &cri, clock: Default::default(), id: "a", pod_ip: "127.0.0.1", container: &container };
            let probe = from_value(json!({"grpc": {"port": port, "service": service}, "timeoutSeconds": 60})).unwrap();
            Prober { reach, probe: &probe }.once().await
        };
        once("well").await.unwrap();
        assert!(once("ill").await.unwrap_err().to_string().contains("NOT_SERVING"));
        server.abort();
        server.await.unwrap_err();
        assert!(matches!(once("well").await, Err(Miss::Failed(_))));
    }

    #[tokio::test]
    async fn an_http_probe_goes_by_the_status_and_tells_why_it_fails() {
        for (status, passes) in [(302, true), (503, false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let ports = json!([{"name": "web", "containerPort": listener.local_addr().unwrap().port()}]);
            let container = from_value(json!({"name": "a", "ports": ports})).unwrap();
            let probe = json!({"httpGet": {"port": "web", "path": "up"}, "failureThreshold": 1, "timeoutSeconds": 60});
            let (probe, cri) = (from_value(probe).unwrap(), Cri::new("/nonexistent".as_ref()));
            let server = async {
                let ((mut socket, _), mut request) = (listener.accept().await.unwrap(), [0; 1024]);
                assert!(socket.read(&mut request).await.unwrap() > 0 && request.starts_with(b"GET /up "));
                // The body never comes, and must not be waited for.
                socket.write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 9\r\n\r\n").as_bytes()).await.unwrap();
                socket
            };
            let reach =
                Reach { cri: &cri, clock: Default::default(), id: "a", pod_ip: "127.0.0.1", container: &container };
            let prober = Prober { reach, probe: &probe };
            let told = Mutex::new(String::new());
            let (verdict, _) = tokio::join!(prober.until_changed(None, |why| *told.lock() = why.to_string()), server);
            assert_eq!((verdict, told.lock().ends_with("503")), (passes, !passes));
        }
    }
}
