//! A line on the terminal that shows how far long work has come. Where stderr is no terminal, nothing is shown.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const REPAINT: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";
const BAR: u64 = 20;

/// The line goes when this is dropped. Nothing else may be printed until then.
pub struct Progress {
    bytes: Arc<AtomicU64>,
    /// A thread of its own, because the work blocks.
    painter: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// For work of which only the time can be told.
    pub fn of(what: &'static str) -> Self {
        Self::start(what, None)
    }

    /// For work that lasts while `file` is read through the result. A pipe has no size, and so no bar.
    pub fn reading(what: &'static str, file: File) -> impl Read {
        let size = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        Counted(file, Self::start(what, size))
    }

    fn start(what: &'static str, size: Option<u64>) -> Self {
        let bytes = Arc::<AtomicU64>::default();
        let painter = io::stderr().is_terminal().then(|| {
            let ((stop, stopped), bytes, began) = (mpsc::channel(), bytes.clone(), Instant::now());
            let paint = |line: &str| drop(io::stderr().write_all(format!("{CLEAR_LINE}{line}").as_bytes()));
            let painter = thread::spawn(move || {
                let mut pause = Duration::ZERO;
                while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) || pause.is_zero() {
                    paint(&line(what, bytes.load(Ordering::Relaxed), size, began.elapsed()));
                    pause = REPAINT;
                }
                paint("");
            });
            (stop, painter)
        });
        Self { bytes, painter }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, painter)) = self.painter.take() {
            drop(stop);
            painter.join().ok();
        }
    }
}

struct Counted(File, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.bytes.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

fn line(what: &str, bytes: u64, size: Option<u64>, elapsed: Duration) -> String {
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let amount = match size.filter(|size| *size > 0) {
        Some(size) => {
            let bar = "#".repeat((bytes.min(size) * BAR / size) as usize);
            format!(" [{bar:0$}] {1:.1} of {2:.1} MiB", BAR as usize, mebibytes(bytes), mebibytes(size))
        }
        None if bytes > 0 => format!(" {:.1} MiB", mebibytes(bytes)),
        None => String::new(),
    };
    format!("{what}{amount} ({} s)", elapsed.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_shows_as_much_as_is_known() {
        let line = |bytes, size| line("Reading", bytes, size, Duration::from_millis(3500));
        assert_eq!(line(1 << 20, Some(4 << 20)), "Reading [#####               ] 1.0 of 4.0 MiB (3 s)");
        assert_eq!(line(2 << 20, Some(1 << 20)), "Reading [####################] 2.0 of 1.0 MiB (3 s)");
        assert_eq!([line(3 << 19, None), line(0, Some(0))], ["Reading 1.5 MiB (3 s)", "Reading (3 s)"]);
    }
}
