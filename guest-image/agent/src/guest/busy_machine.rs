//! What a busy machine does behind a program's back: journal commits, and early writeback.
//!
//! Both are done between the program's own calls, while it waits, and never by the clock. So a
//! fast guest sees as much of them as a slow one.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::forced_syncs::ForcedSyncs;
use super::journal::Journal;
use super::writeback::EarlyWriteback;
use crate::file_calls;
use crate::filter::Filter;
use crate::intercept::HeldCall;
use crate::link::Link;
use crate::protocol::{Message, Notice};

/// The journal is committed after each of the first calls of a kind, and then ever more rarely.
/// So the one rename of a checkpoint gets its commit, even among thousands of new files. The seed
/// picks how many are first.
const FIRST_CALLS: std::ops::RangeInclusive<u32> = 12..=36;

enum Order {
    Call(HeldCall),
    Commit(Box<Commits>),
    WriteBack(Box<EarlyWriteback>),
    ForceSyncs(Box<ForcedSyncs>),
    Stop,
    End,
}

/// A thread that every held call passes through. Dropping this waits for it.
pub struct BusyMachine {
    orders: Sender<Order>,
    thread: Option<JoinHandle<()>>,
    forces_syncs: bool,
}

impl BusyMachine {
    /// At first it only lets calls go.
    pub fn start(link: Link) -> BusyMachine {
        let (orders, inbox) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let (mut commits, mut writeback, mut forced) = (Vec::new(), None, None);
            for order in inbox {
                match order {
                    Order::Commit(more) => commits.push(more),
                    Order::WriteBack(new) => writeback = Some(new),
                    Order::ForceSyncs(new) => forced = Some(new),
                    Order::Stop => (commits, writeback, forced) = (Vec::new(), None, None),
                    Order::End => return,
                    Order::Call(call) => {
                        forced.iter_mut().for_each(|forced| forced.before(&call));
                        commits.iter_mut().for_each(|commits| commits.before(&call, &link));
                        writeback.iter_mut().for_each(|writeback| writeback.before_call());
                    }
                }
            }
        });
        BusyMachine { orders, thread: Some(thread), forces_syncs: false }
    }

    /// The calls at which a program that starts now must be held.
    pub fn filter(&self) -> Filter {
        file_calls::holding(Filter::default(), self.forces_syncs)
    }

    /// Returns where to hand held calls.
    pub fn inbox(&self) -> impl Fn(HeldCall) + Send + use<> {
        let orders = self.orders.clone();
        move |call| drop(orders.send(Order::Call(call)))
    }

    /// Commits a journal after calls that change a name or a size, or with `after_any_call`
    /// after writes and syncs too.
    pub fn commit(&self, journal: Journal, after_any_call: bool, seed: u64) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let first_calls = rng.random_range(FIRST_CALLS);
        let (counts, due) = (BTreeMap::new(), None);
        let commits = Commits { journal, after_any_call, first_calls, rng, counts, due };
        let _ = self.orders.send(Order::Commit(Box::new(commits)));
    }

    pub fn write_back(&self, writeback: EarlyWriteback) {
        let _ = self.orders.send(Order::WriteBack(Box::new(writeback)));
    }

    pub fn force_syncs(&mut self, syncs: ForcedSyncs) {
        self.forces_syncs = true;
        let _ = self.orders.send(Order::ForceSyncs(Box::new(syncs)));
    }

    pub fn stop(&self) {
        let _ = self.orders.send(Order::Stop);
    }
}

impl Drop for BusyMachine {
    fn drop(&mut self) {
        let _ = self.orders.send(Order::End);
        self.thread.take().map(JoinHandle::join);
    }
}

struct Commits {
    journal: Journal,
    after_any_call: bool,
    first_calls: u32,
    rng: ChaCha8Rng,
    /// How often each call has been made, by its number.
    counts: BTreeMap<libc::c_long, u32>,
    /// The call after which a commit is due. It is over once the next one is held.
    due: Option<libc::c_long>,
}

impl Commits {
    fn before(&mut self, call: &HeldCall, link: &Link) {
        if let Some(after_call) = self.due.take()
            && self.journal.commit().is_ok()
        {
            let (volume, after_call) = (self.journal.volume, Some(after_call as u32));
            link.send(&Message::Notice(Notice::JournalCommitted { volume, after_call }));
        }
        let count = self.counts.entry(call.number).or_default();
        *count = count.saturating_add(1);
        let is_drawn = self.rng.random_ratio(self.first_calls.min(*count), *count);
        if is_drawn && (self.after_any_call || file_calls::changes_name_or_size(call)) {
            self.due = Some(call.number);
        }
    }
}
