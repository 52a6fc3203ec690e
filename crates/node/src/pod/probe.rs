//! Startup, readiness and liveness probes.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderName, HeaderValue, Request};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Container, HTTPGetAction, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::BoxError;
use crate::cri::Cri;

const MAX_OUTPUT_CHARS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeKind {
    Startup,
    Readiness,
    Liveness,
}

impl ProbeKind {
    pub const ALL: [Self; 3] = [Self::Startup, Self::Readiness, Self::Liveness];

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
    pub cri: &'a Cri,
    pub id: &'a str,
    pub pod_ip: &'a str,
    pub container: &'a Container,
    pub probe: &'a Probe,
}

impl Prober<'_> {
    /// Probes until enough results in a row contradict `verdict`, and returns the new one.
    pub async fn until_changed(&self, verdict: Option<bool>, on_failure: impl Fn(BoxError)) -> bool {
        let mut ticks = interval(seconds(self.probe.period_seconds.unwrap_or(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut streak = (true, 0_i32);
        loop {
            ticks.tick().await;
            let Some(result) = self.once().await else { continue };
            let passed = result.map_err(&on_failure).is_ok();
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

    /// `None` if the runtime is away, which says nothing about the container.
    async fn once(&self) -> Option<Result<(), BoxError>> {
        let patience = seconds(self.probe.timeout_seconds.unwrap_or(1));
        if let Some(exec) = &self.probe.exec {
            let command = exec.command.clone().unwrap_or_default();
            return Some(match self.cri.exec_sync(self.id, command, patience.as_secs().cast_signed()).await {
                Ok(done) if done.exit_code == 0 => Ok(()),
                Ok(done) => {
                    let output = [done.stdout, done.stderr].concat();
                    Err(String::from_utf8_lossy(&output).chars().take(MAX_OUTPUT_CHARS).collect::<String>().into())
                }
                Err(_) if self.cri.version().await.is_err() => return None,
                Err(error) => Err(error.into()),
            });
        }
        let asked = async {
            match (&self.probe.http_get, &self.probe.tcp_socket) {
                (Some(get), _) => self.get(get).await,
                (_, Some(tcp)) => self.connect(&tcp.host, &tcp.port).await.map(drop),
                _ => Err("this kind of probe is not supported".into()),
            }
        };
        Some(timeout(patience, asked).await.unwrap_or_else(|_| Err(format!("no answer within {patience:?}").into())))
    }

    async fn connect(&self, host: &Option<String>, port: &IntOrString) -> Result<(TcpStream, String), BoxError> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let named = self.container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
                named.ok_or_else(|| format!("the container has no port named {name:?}"))?.container_port
            }
        };
        let host = host.as_deref().filter(|host| !host.is_empty()).unwrap_or(self.pod_ip);
        let connected = TcpStream::connect((host, u16::try_from(number)?)).await;
        Ok((connected.map_err(|error| format!("dial tcp {host}:{number}: {error}"))?, format!("{host}:{number}")))
    }

    async fn get(&self, get: &HTTPGetAction) -> Result<(), BoxError> {
        let (socket, authority) = self.connect(&get.host, &get.port).await?;
        let path = get.path.as_deref().unwrap_or_default();
        let mut request =
            Request::get(format!("/{}", path.strip_prefix('/').unwrap_or(path))).body(Empty::<Bytes>::new())?;
        for header in get.http_headers.iter().flatten() {
            request.headers_mut().append(HeaderName::try_from(&header.name)?, header.value.parse()?);
        }
        for (name, value) in [(HOST, &*authority), (USER_AGENT, "kube-probe/1.34"), (ACCEPT, "*/*")] {
            request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
        }
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        // Dropping the sender and the response is what ends the connection.
        let asked = async move { sender.send_request(request).await.map(|response| response.status().as_u16()) };
        match tokio::join!(asked, connection).0? {
            200..400 => Ok(()),
            status => Err(format!("HTTP probe failed with statuscode: {status}").into()),
        }
    }
}

fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.max(1).unsigned_abs().into())
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use serde_json::{from_value, json};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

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
            let prober = Prober { cri: &cri, id: "a", pod_ip: "127.0.0.1", container: &container, probe: &probe };
            let told = Mutex::new(String::new());
            let (verdict, _) = tokio::join!(prober.until_changed(None, |why| *told.lock() = why.to_string()), server);
            assert_eq!((verdict, told.lock().ends_with("503")), (passes, !passes));
        }
    }
}
