//! One client of the `requests` workload: it picks keys, sends writes, and reads the answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use crashfarm_core::{OpOutcome, text};
use rand::RngExt;

use super::keys::Requests;
use super::peer::{Peer, Silence};
use crate::workload::interface::WorkloadContext;
use crate::workload::scheduler::OpPermit;
use crate::workload::values::{ValueSize, ValueSizes};

const OVERWRITE_SHARE: f64 = 0.4;
/// Most large values replace the one before, so that much is written and little is dumped.
const LARGE_OVERWRITE_SHARE: f64 = 0.85;
/// A client gives up after this many requests in a row have gone unanswered.
const SILENCES_MAX: u32 = 2;
/// After its last answer a client waits for a surplus one: this long, and twice its slowest request.
const SURPLUS_WAIT: Duration = Duration::from_millis(100);
/// A target that splits a long line may have thousands of surplus answers still to give.
const SURPLUS_ACKS_COUNTED: usize = 5;

pub struct Client<'a> {
    config: &'a Requests,
    context: &'a WorkloadContext<'a>,
    number: u32,
    /// Its name in the history, which changes with each new connection.
    name: String,
    peer: Peer,
    keys: Vec<String>,
    large_key: Option<String>,
    /// A key from before the crash, which it has yet to overwrite. A recovery that sets a counter
    /// or a clock back lets the old value win, and new keys would never show that.
    recovered_key: Option<String>,
    slowest: Duration,
}

impl<'a> Client<'a> {
    pub fn connect(
        config: &'a Requests,
        context: &'a WorkloadContext<'a>,
        index: u32,
    ) -> Result<Self> {
        let is_ours =
            |key: &&String| key.strip_prefix('k').is_some_and(|it| it.parse::<u64>().is_ok());
        let mut recovered = context.content.keys().filter(is_ours).filter(|_| context.ends_by_kill);
        Ok(Client {
            config,
            context,
            number: index + 1,
            name: context.client_name(index + 1),
            peer: open_peer(config, context)?,
            keys: Vec::new(),
            large_key: None,
            recovered_key: recovered.nth_back(index as usize).cloned(),
            slowest: Duration::ZERO,
        })
    }

    pub fn work(mut self) -> Result<()> {
        let WorkloadContext { history, scheduler, .. } = self.context;
        let (mut silences, mut connections) = (0, 0);
        while let Some(permit) = scheduler.permit().filter(|_| !history.is_invalid()) {
            let (key, value) = self.choose_write(&permit);
            let op =
                history.begin(&self.name, BTreeMap::from([(key.clone(), Some(value.clone()))]));
            match self.exchange(&key, &value) {
                Ok(outcome) => {
                    history.end(op, outcome);
                    silences = 0;
                    let unread = self.peer.take_unread();
                    self.refuse_surplus_acks(unread);
                }
                // A late answer must not pass for that of the next request, so start afresh.
                Err(Silence::Timeout) if history.has_acks() && silences + 1 < SILENCES_MAX => {
                    self.peer.hang_up()?;
                    self.peer = open_peer(self.config, self.context)?;
                    (silences, connections) = (silences + 1, connections + 1);
                    self.name =
                        self.context.client_name(format_args!("{}.{connections}", self.number));
                }
                Err(silence) => {
                    history.give_up(self.describe(silence));
                    return self.peer.hang_up();
                }
            }
        }
        self.finish()
    }

    fn choose_write(&mut self, permit: &OpPermit<'_>) -> (String, String) {
        let rng = &mut self.context.seed.rng(permit.number);
        let sizes = self.config.value_size.map_or(self.context.value_sizes, |range| {
            ValueSizes::Between { min: range.min.0, max: range.max.0 }
        });
        let size = sizes.draw(permit.number, self.config.ops, permit.is_filling, rng);
        let is_large = matches!(size, ValueSize::Large(_));
        let must_grow = permit.is_filling || matches!(sizes, ValueSizes::Probe { .. });
        let old_key = match is_large {
            true => self.large_key.clone().filter(|_| rng.random_bool(LARGE_OVERWRITE_SHARE)),
            false if must_grow || self.keys.is_empty() => None,
            false => (rng.random_bool(OVERWRITE_SHARE))
                .then(|| self.keys[rng.random_range(0..self.keys.len())].clone()),
        };
        let recovered_key = self.recovered_key.take_if(|_| permit.number > 0);
        let key = recovered_key.or(old_key).unwrap_or_else(|| {
            self.keys.push(format!("k{}", permit.serial));
            self.keys[self.keys.len() - 1].clone()
        });
        if is_large {
            self.large_key = Some(key.clone());
        }
        (key, size.value(permit.serial, rng))
    }

    /// Sends one write. Lines that are not its ack go to the log.
    fn exchange(&mut self, key: &str, value: &str) -> Result<OpOutcome, Silence> {
        let (Requests { send, ack, fail, .. }, session) = (self.config, self.context.session);
        let fill = |template: &str| template.replace("{key}", key).replace("{value}", value);
        let (ack, fail) = (fill(ack), fail.as_deref().map(fill));
        let (deadline, began) = (session.deadline(session.timeouts.op.0), Instant::now());
        self.peer.send(&format!("{}\n", fill(send)));
        loop {
            let line = self.peer.line(&deadline)?;
            self.slowest = self.slowest.max(began.elapsed());
            if line == ack {
                return Ok(OpOutcome::Acked);
            }
            self.log(&line);
            if fail.as_ref().is_some_and(|fail| line.starts_with(fail)) {
                self.context.history.record_refusal(line);
                return Ok(OpOutcome::Failed);
            }
        }
    }

    /// Reads what the peer still has to say, and lets a command exit by itself unless it is to be
    /// killed.
    fn finish(mut self) -> Result<()> {
        let WorkloadContext { session, scheduler, ends_by_kill, .. } = self.context;
        if !scheduler.is_halted() {
            let wait = match !ends_by_kill && self.peer.close_input()? {
                true => session.timeouts.op.0,
                false if self.has_anonymous_acks() => SURPLUS_WAIT + 2 * self.slowest,
                false => Duration::ZERO,
            };
            let (deadline, mut acks) = (session.deadline(wait), 0);
            let lines = std::iter::from_fn(|| self.peer.line(&deadline).ok()).take_while(|line| {
                acks += usize::from(*line == self.config.ack);
                acks <= SURPLUS_ACKS_COUNTED
            });
            let lines = lines.collect();
            self.refuse_surplus_acks(lines);
        }
        self.peer.hang_up()
    }

    /// Whether every ack looks the same, so that only its place tells which request it answers.
    fn has_anonymous_acks(&self) -> bool {
        !["{key}", "{value}"].iter().any(|placeholder| self.config.ack.contains(placeholder))
    }

    /// Takes lines that came while no request was open. An ack among them means that each later
    /// request would count as acknowledged too early.
    fn refuse_surplus_acks(&self, lines: Vec<String>) {
        let (ack, history) = (&self.config.ack, self.context.history);
        lines.iter().for_each(|line| self.log(line));
        let surplus = lines.iter().filter(|line| *line == ack).count();
        if surplus > 0 && self.has_anonymous_acks() {
            history.invalidate(format!(
                "the target gave at least {} {ack:?} with no request open, such as a greeting, so acks \
                 cannot be matched to requests\nhave it name the key in its answer, and write \
                 `ack: {ack} {{key}}`",
                text::count(surplus, "surplus line")
            ));
        }
    }

    fn log(&self, line: &str) {
        self.context.session.log().push(format!("answer: {}\n", text::excerpt(line)).as_bytes());
    }

    fn describe(&self, silence: Silence) -> String {
        let (ack, timeout) = (&self.config.ack, self.context.session.timeouts.op);
        match silence {
            Silence::Timeout => format!("no line equal to {ack:?} came within {timeout}"),
            Silence::Broken(cause) => format!("{cause} before a line equal to {ack:?} came"),
        }
    }
}

fn open_peer(config: &Requests, context: &WorkloadContext<'_>) -> Result<Peer> {
    match &config.run {
        Some(run) => Peer::start(context.session, context.shell.command(run)),
        None => Peer::connect(context.session),
    }
}
