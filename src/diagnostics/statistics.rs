//! Counts and times by posting site.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::Mutex;
use crate::task::Origin;

/// Collects counts, queue delays and run times by posting site, from the loops that it is given to
/// with [`LoopOptions::statistics`](crate::LoopOptions::statistics).
///
/// Clones share the numbers, and any thread can read them, even while a loop is stuck. It prints as
/// a table, with the site that used the most time first.
///
/// ```
/// use message_loop::{LoopOptions, Statistics, Thread};
///
/// let statistics = Statistics::new();
/// let worker = Thread::builder("worker").options(LoopOptions::new().statistics(&statistics)).spawn()?;
/// for _ in 0..3 {
///     worker.task_runner().post_task(|| {})?;
/// }
/// worker.stop()?;
/// assert!(statistics.sites().iter().any(|site| site.tasks == 3));
/// println!("{statistics}");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Statistics {
    /// Each loop writes its own table, and takes over one that an ended loop has left.
    tables: Arc<Mutex<Vec<Arc<Mutex<Sites>>>>>,
}

/// The tasks that were posted at one place in the code.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SiteStatistics {
    /// That place.
    pub origin: &'static Location<'static>,
    /// How many have run.
    pub tasks: u64,
    /// How long they waited in all, since they were posted or fell due.
    pub queued: Duration,
    /// The longest of those waits.
    pub max_queued: Duration,
    /// How long they ran in all, not counting runs nested in them.
    pub ran: Duration,
    /// The longest of those runs.
    pub max_ran: Duration,
}

impl SiteStatistics {
    #[inline(always)]
    fn add(&mut self, other: &Self) {
        self.tasks += other.tasks;
        self.queued += other.queued;
        self.max_queued = self.max_queued.max(other.max_queued);
        self.ran += other.ran;
        self.max_ran = self.max_ran.max(other.max_ran);
    }
}

/// By the address of the origin, which is fast to compare. One site may have several.
#[derive(Default)]
pub(super) struct Sites(BTreeMap<usize, SiteStatistics>);

impl Sites {
    #[inline]
    pub(super) fn record(&mut self, origin: Origin, queued: Duration, ran: Duration) {
        let task =
            SiteStatistics { origin, tasks: 1, queued, max_queued: queued, ran, max_ran: ran };
        let address = std::ptr::from_ref(origin).addr();
        match self.0.get_mut(&address) {
            Some(site) => site.add(&task),
            None => _ = self.0.insert(address, task),
        }
    }
}

impl Statistics {
    /// An empty collection.
    pub fn new() -> Self {
        Self::default()
    }

    /// The sites so far, with the one whose tasks ran longest in all first.
    pub fn sites(&self) -> Vec<SiteStatistics> {
        let mut merged = BTreeMap::<Origin, SiteStatistics>::new();
        for table in self.tables.lock().iter() {
            // Copied first, since the loop waits for this lock after every task.
            let sites: Vec<_> = table.lock().0.values().copied().collect();
            for site in sites {
                merged.entry(site.origin).and_modify(|sum| sum.add(&site)).or_insert(site);
            }
        }
        let mut sites: Vec<_> = merged.into_values().collect();
        sites.sort_by_key(|site| Reverse(site.ran));
        sites
    }

    /// Forgets everything so far.
    pub fn reset(&self) {
        for table in self.tables.lock().iter() {
            table.lock().0.clear();
        }
    }

    pub(super) fn add_loop(&self) -> Arc<Mutex<Sites>> {
        let mut tables = self.tables.lock();
        let unused = tables.iter().find(|table| Arc::strong_count(table) == 1).cloned();
        unused.unwrap_or_else(|| {
            let table = Arc::default();
            tables.push(Arc::clone(&table));
            table
        })
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "    tasks  total run   mean run    max run  mean wait   max wait  posted at")?;
        for site in self.sites() {
            let mean = |total: Duration| total.div_f64(site.tasks as f64);
            write!(f, "\n{:>9}", site.tasks)?;
            for time in [site.ran, mean(site.ran), site.max_ran, mean(site.queued), site.max_queued]
            {
                write!(f, " {time:>10.1?}")?;
            }
            write!(f, "  {}", site.origin)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sites()).finish()
    }
}
