//! Purges what every group has acknowledged.
//!
//! No policy of JetStream's fits: interest retention drops what is sent before a group exists and
//! keeps nothing to replay, and limits drop messages that are unacknowledged.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use super::error::nats_error;
use super::groups;
use super::log::Log;
use super::streams::{Stamp, partition_point};
use crate::error::Result;

pub(super) async fn trim(log: &Arc<Log>) -> Result<()> {
    let (info, settings) = log.describe().await?;
    let (state, keep) = (info.state, settings.keep.as_nanos() as Stamp);
    let (oldest, newest) =
        (state.first_timestamp.unix_timestamp_nanos(), state.last_timestamp.unix_timestamp_nanos());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Stamp;
    let (first, end) = (state.first_sequence, state.last_sequence + 1);
    let stamp_from = |offset| log.stamp_from(offset);
    let kept = if state.messages == 0 {
        first
    } else if !info.config.max_age.is_zero() && oldest > newest {
        // The server's own expiry is stuck behind a stamp from the future. These messages may be
        // unacknowledged, so our clock, which may be wrong too, does not judge them alone.
        first_kept(first..end, stamp_from, now.min(newest) - keep, newest).await?
    } else if oldest <= now - keep || oldest > newest {
        first_kept(first..first_unfinished(log, end).await?, stamp_from, now - keep, newest).await?
    } else {
        first
    };
    // A purge up to 0 or 1 would mean everything.
    if kept > first.max(1) {
        log.stream.api.purge().sequence(kept).await.map_err(nats_error)?;
    }
    Ok(())
}

/// The first of these offsets to keep, if what is stamped at or before `too_old` may go.
///
/// A stamp later than the `newest` message's comes from a clock that ran ahead. Such a message is
/// older than those behind it, so it goes when they do.
async fn first_kept<F: Future<Output = Result<Option<Stamp>>>>(
    Range { mut start, end }: Range<u64>,
    stamp_from: impl Fn(u64) -> F,
    too_old: Stamp,
    newest: Stamp,
) -> Result<u64> {
    loop {
        let kept = partition_point(start..end, &stamp_from, |stamp| stamp <= too_old).await?;
        if kept >= end || stamp_from(kept).await? <= Some(newest) {
            return Ok(kept);
        }
        start = partition_point(kept..end, &stamp_from, |stamp| stamp > newest).await?;
        if stamp_from(start).await?.is_none_or(|stamp| stamp > too_old) {
            return Ok(kept);
        }
    }
}

/// The lowest offset before `end` that some group has not finished, or else `end`.
async fn first_unfinished(log: &Arc<Log>, mut end: u64) -> Result<u64> {
    let groups = groups::list(log).await?;
    // With no group, or with one that is being made, everything is still needed.
    if groups.is_empty() || groups.values().any(|queues| queues.len() < log.subjects.len()) {
        return Ok(0);
    }
    for (group, queues) in groups {
        let left = groups::remainders(log, &group, queues).await?;
        end =
            left.iter().filter_map(|left| left.first).fold(end, |end, (offset, _)| end.min(offset));
    }
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stamps that are kept, if those up to 10 are old.
    fn kept(stamps: &[Stamp]) -> &[Stamp] {
        let stamp_from = |offset| async move { Ok(stamps.get(offset as usize).copied()) };
        let search = first_kept(0..stamps.len() as u64, stamp_from, 10, stamps[stamps.len() - 1]);
        &stamps[futures_lite::future::block_on(search).unwrap() as usize..]
    }

    #[test]
    fn a_stamp_from_the_future_holds_nothing_back() {
        for position in 0..6 {
            let mut stamps = vec![1, 2, 3, 4, 5, 6, 11, 12];
            stamps.splice(position..position, [900, 901]);
            assert_eq!(kept(&stamps), [11, 12]);
        }
        assert_eq!(kept(&[1, 900, 11, 12]), [900, 11, 12]);
        assert_eq!(kept(&[900, 1]), []);
    }
}
