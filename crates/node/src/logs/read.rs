//! Reads a container's log. The runtime writes records of the form `TIME STREAM TAG TEXT`, where the tag `P` says that
//! the line goes on in the next record.

use std::borrow::Cow;
use std::io::{self, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{Stream, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, Take};

use super::changes::Listener;

const CHUNK: usize = 64 << 10;
/// The lines and the bytes of a termination message that is taken from a log.
const LAST_WORDS: (u64, usize) = (80, 2048);

#[derive(Debug, Default)]
pub struct Options {
    pub follow: bool,
    pub previous: bool,
    timestamps: bool,
    since: Option<Timestamp>,
    tail_lines: Option<u64>,
    limit_bytes: Option<u64>,
}

impl Options {
    pub fn parse(query: &[(Cow<str>, Cow<str>)], now: Timestamp) -> Result<Self, String> {
        let mut options = Self::default();
        for (name, value) in query.iter().filter(|(_, value)| !value.is_empty()) {
            let flag = !matches!(&*value.to_lowercase(), "false" | "0");
            let number = || value.parse::<u64>().map_err(|_| format!("{name} must be a whole number, not {value:?}"));
            match &**name {
                "follow" => options.follow = flag,
                "previous" => options.previous = flag,
                "timestamps" => options.timestamps = flag,
                "tailLines" => options.tail_lines = Some(number()?),
                "limitBytes" => options.limit_bytes = Some(number()?),
                "sinceTime" => {
                    options.since = Some(value.parse().map_err(|why| format!("sinceTime is not a time: {why}"))?)
                }
                "sinceSeconds" => {
                    let ago = SignedDuration::from_secs(number()?.try_into().unwrap_or(i64::MAX));
                    options.since = now.checked_sub(ago).ok();
                }
                _ => {}
            }
        }
        Ok(options)
    }
}

/// What following a log that is still being written takes.
pub struct Follow {
    /// Of the log's directory, where a rotation puts the next file.
    pub changes: Listener,
    /// Resolves when the container has ended, and all that it wrote is in the file.
    pub ended: BoxFuture<'static, ()>,
}

struct Reader {
    path: PathBuf,
    file: Take<File>,
    options: Options,
    follow: Option<Follow>,
    /// What has been read and is not yet a whole record.
    unfinished: Vec<u8>,
    within_line: bool,
}

pub async fn read(
    path: &Path,
    options: Options,
    follow: Option<Follow>,
) -> io::Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let mut file = File::open(path).await?;
    let (mut start, end) = (0, file.metadata().await?.len());
    if let Some(lines) = options.tail_lines {
        start = start_of_last(&mut file, end, lines).await?;
        file.seek(SeekFrom::Start(start)).await?;
    }
    // What is written meanwhile would make a tail longer than was asked for.
    let file = file.take(if options.follow || follow.is_some() { u64::MAX } else { end - start });
    let reader = Reader { path: path.into(), file, options, follow, unfinished: Vec::new(), within_line: false };
    Ok(futures::stream::try_unfold(reader, |mut reader| async { Ok(reader.next().await?.map(|text| (text, reader))) }))
}

/// The end of a log, or nothing if it cannot be read.
pub async fn last_words(path: &Path) -> String {
    let options = Options { tail_lines: Some(LAST_WORDS.0), ..Options::default() };
    let text = async { read(path, options, None).await?.try_collect::<Vec<_>>().await };
    let text = text.await.unwrap_or_default().concat();
    String::from_utf8_lossy(&text[text.len().saturating_sub(LAST_WORDS.1)..]).into()
}

/// Where the last so many records before `end` start. Reads backwards, and no further than that.
async fn start_of_last(file: &mut File, mut end: u64, mut records: u64) -> io::Result<u64> {
    let mut block = vec![0; CHUNK];
    while end > 0 {
        let start = end.saturating_sub(CHUNK as u64);
        let block = &mut block[..(end - start) as usize];
        file.seek(SeekFrom::Start(start)).await?;
        file.read_exact(block).await?;
        for (offset, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            let Some(left) = records.checked_sub(1) else { return Ok(start + offset as u64 + 1) };
            records = left;
        }
        end = start;
    }
    Ok(0)
}

impl Reader {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while self.options.limit_bytes != Some(0) {
            if !self.read_more().await? {
                let Some(follow) = &mut self.follow else { break };
                tokio::select! {
                    biased;
                    changed = follow.changes.next() => changed?,
                    () = &mut follow.ended => self.follow = None,
                }
            }
            let mut text = self.render();
            if let Some(left) = &mut self.options.limit_bytes {
                text.truncate((*left).try_into().unwrap_or(usize::MAX));
                *left -= text.len() as u64;
            }
            if !text.is_empty() {
                return Ok(Some(text.into()));
            }
        }
        Ok(None)
    }

    /// Whether there was any, in this file or in the one that a rotation has put in its place.
    async fn read_more(&mut self) -> io::Result<bool> {
        self.unfinished.reserve(CHUNK);
        if self.file.read_buf(&mut self.unfinished).await? > 0 {
            return Ok(true);
        }
        let Ok(next) = File::open(&self.path).await else { return Ok(false) };
        let found = next.metadata().await?;
        if !self.options.follow || found.len() == 0 || found.ino() == self.file.get_ref().metadata().await?.ino() {
            return Ok(false);
        }
        // The runtime has begun the next file, so what it has added to this one by now is all.
        if self.file.read_buf(&mut self.unfinished).await? == 0 {
            *self.file.get_mut() = next;
        }
        Ok(true)
    }

    /// Takes the whole records that have been read, and gives their text.
    fn render(&mut self) -> Vec<u8> {
        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let mut output = Vec::with_capacity(whole);
        for record in self.unfinished[..whole].split_inclusive(|byte| *byte == b'\n') {
            let mut fields = record.splitn(4, |byte| *byte == b' ');
            let (Some(time), Some(_stream), Some(tag), Some(text)) =
                (fields.next(), fields.next(), fields.next(), fields.next())
            else {
                continue;
            };
            let time = || str::from_utf8(time).ok()?.parse::<Timestamp>().ok();
            if self.options.since.is_some_and(|since| time().is_some_and(|time| time < since)) {
                continue;
            }
            if let Some(time) = (self.options.timestamps && !self.within_line).then(time).flatten() {
                output.extend(format!("{time:.9} ").as_bytes());
            }
            self.within_line = tag.starts_with(b"P");
            output.extend(&text[..text.len() - usize::from(self.within_line)]);
        }
        self.unfinished.drain(..whole);
        output
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::pin::pin;

    use tempfile::NamedTempFile;

    use super::*;
    use crate::logs::Changes;

    const LOG: &str = "\
1970-01-01T00:00:01.5Z stdout F one
1970-01-01T00:00:02Z stderr P tw
1970-01-01T00:00:03Z stderr F o  2
1970-01-01T01:00:04+01:00 stdout F \n\
1970-01-01T00:00:05Z stdout F not yet whole";

    fn file(contents: &str) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(contents.as_bytes()).unwrap();
        file
    }

    fn options(query: &str) -> Result<Options, String> {
        Options::parse(&Vec::from_iter(form_urlencoded::parse(query.as_bytes())), Timestamp::from_second(10).unwrap())
    }

    async fn shown(contents: &str, query: &str) -> String {
        let text = read(file(contents).path(), options(query).unwrap(), None).await.unwrap();
        String::from_utf8(text.try_collect::<Vec<_>>().await.unwrap().concat()).unwrap()
    }

    #[tokio::test]
    async fn options_choose_and_decorate_the_lines() {
        for (query, expected) in [
            ("", "one\ntwo  2\n\n"),
            ("tailLines=0", ""),
            ("tailLines=3", "two  2\n\n"),
            ("tailLines=99&timestamps=false", "one\ntwo  2\n\n"),
            ("limitBytes=5", "one\nt"),
            ("sinceSeconds=8", "two  2\n\n"),
            ("sinceSeconds=18446744073709551615", "one\ntwo  2\n\n"),
            ("sinceTime=1970-01-01T00:00:04Z", "\n"),
            ("timestamps=true&tailLines=3", "1970-01-01T00:00:02.000000000Z two  2\n1970-01-01T00:00:04.000000000Z \n"),
        ] {
            assert_eq!(shown(LOG, query).await, expected, "{query}");
        }
        assert!(options("tailLines=-1").unwrap_err().contains("tailLines"));
    }

    #[tokio::test]
    async fn a_tail_may_span_many_blocks() {
        let log: String = (0..9000).map(|number| format!("1970-01-01T00:00:00Z stdout F {number}\n")).collect();
        assert_eq!(shown(&log, "tailLines=8000").await, String::from_iter((1000..9000).map(|n| format!("{n}\n"))));
    }

    #[tokio::test]
    async fn a_tail_does_not_grow_with_what_is_written_while_it_is_read() {
        let mut file = file("1970-01-01T00:00:00Z stdout F one\n1970-01-01T00:00:00Z stdout F two\n");
        let text = read(file.path(), options("tailLines=1").unwrap(), None).await.unwrap();
        file.write_all(b"1970-01-01T00:00:00Z stdout F three\n").unwrap();
        assert_eq!(text.try_collect::<Vec<_>>().await.unwrap(), ["two\n"]);
    }

    #[tokio::test]
    async fn following_goes_on_in_the_next_file_after_a_rotation() {
        let directory = tempfile::tempdir().unwrap();
        let [log, aside] = ["0.log", "0.log.19700101-000000"].map(|name| directory.path().join(name));
        let record = |text| format!("1970-01-01T00:00:00Z stdout F {text}\n");
        std::fs::write(&log, record("one")).unwrap();
        let changes = Changes::default().of(directory.path()).unwrap();
        let follow = Follow { changes, ended: Box::pin(std::future::pending()) };
        let mut text = pin!(read(&log, options("follow=true").unwrap(), Some(follow)).await.unwrap());
        assert_eq!(text.try_next().await.unwrap().unwrap(), "one\n");
        std::fs::rename(&log, &aside).unwrap();
        std::fs::write(&aside, record("one") + &record("two")).unwrap();
        std::fs::write(&log, record("three")).unwrap();
        for expected in ["two\n", "three\n"] {
            assert_eq!(text.try_next().await.unwrap().unwrap(), expected);
        }
        assert_eq!(crate::logs::rotated(&log), [aside]);
    }

    #[tokio::test]
    async fn following_goes_on_until_the_container_has_ended() {
        let (mut file, changes, (end, ended)) = (file(LOG), Changes::default(), tokio::sync::oneshot::channel::<()>());
        let follow = Follow { changes: changes.of(file.path()).unwrap(), ended: Box::pin(async { drop(ended.await) }) };
        drop(changes.of(file.path()).unwrap());
        let mut text = pin!(read(file.path(), Options::default(), Some(follow)).await.unwrap());
        assert_eq!(text.try_next().await.unwrap().unwrap(), "one\ntwo  2\n\n");
        let (more, ()) = tokio::join!(biased; text.try_next(), async { file.write_all(b"!\n").unwrap() });
        assert_eq!(more.unwrap().unwrap(), "not yet whole!\n");
        file.write_all(b"1970-01-01T00:00:06Z stdout F last\n").unwrap();
        drop(end);
        assert_eq!(text.try_collect::<Vec<_>>().await.unwrap(), ["last\n"]);
    }
}
