//! The controller's end of the line to a machine's agent.
//!
//! One thread reads the line and runs the listeners itself. So when a call returns, everything
//! that the agent sent before its answer has been handled.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crashfarm_agent::protocol::{
    self, Answer, Call, CallId, Exit, Message, Notice, Refusal, Request, Spawn, Stream,
};
use parking_lot::{Condvar, Mutex};

use super::deadline::Starvation;

/// No request is the target's to delay, so this only has to outlast a badly overloaded host.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// When its process has ended, it is called with no bytes for each stream.
type OutputListener = Box<dyn FnMut(Stream, &[u8]) + Send>;
/// It is dropped once it returns false.
type NoticeListener = Box<dyn FnMut(&Notice) -> bool + Send>;

pub struct Agent {
    socket: Mutex<UnixStream>,
    next_id: AtomicU64,
    inbox: Mutex<Inbox>,
    arrived: Condvar,
    listeners: Mutex<Listeners>,
    /// What goes with a process that has outlived its session.
    resident: Mutex<Option<Box<dyn Any + Send>>>,
    pub starvation: Starvation,
}

#[derive(Default)]
struct Inbox {
    ready: bool,
    gone: bool,
    replies: BTreeMap<CallId, Result<Answer, Refusal>>,
    exits: BTreeMap<CallId, Exit>,
}

#[derive(Default)]
struct Listeners {
    output: BTreeMap<CallId, OutputListener>,
    notices: Vec<NoticeListener>,
}

impl Agent {
    pub fn connect(socket: UnixStream, starvation: Starvation) -> Result<Arc<Agent>> {
        socket.set_write_timeout(Some(CALL_TIMEOUT))?;
        let mut line = BufReader::with_capacity(64 << 10, socket.try_clone()?);
        let agent = Arc::new(Agent {
            socket: Mutex::new(socket),
            next_id: AtomicU64::new(0),
            inbox: Mutex::default(),
            arrived: Condvar::new(),
            listeners: Mutex::default(),
            resident: Mutex::default(),
            starvation,
        });
        let reader = agent.clone();
        std::thread::spawn(move || {
            while let Ok(message) = protocol::decode(&mut line) {
                reader.dispatch(message);
            }
            reader.deliver(|inbox| inbox.gone = true);
            reader.forget_session(None);
        });
        Ok(agent)
    }

    pub fn await_ready(&self, timeout: Duration) -> Result<()> {
        let ready = self.wait(timeout, |inbox| inbox.ready.then_some(()))?;
        ensure!(ready.is_some(), "the agent was not ready within {timeout:?}");
        Ok(())
    }

    pub fn is_gone(&self) -> bool {
        self.inbox.lock().gone
    }

    /// Sends a request without waiting for its answer.
    pub fn send(&self, request: Request) -> Result<CallId> {
        let id = self.new_id();
        self.send_as(id, request).map(|()| id)
    }

    /// `None` if the answer takes longer than `timeout`.
    pub fn reply(&self, id: CallId, timeout: Duration) -> Result<Option<Result<Answer, Refusal>>> {
        self.wait(timeout, |inbox| inbox.replies.remove(&id))
    }

    pub fn call(&self, request: Request) -> Result<Answer> {
        self.answer(self.send(request)?)
    }

    pub fn spawn(self: &Arc<Self>, spawn: Spawn, listener: OutputListener) -> Result<Process> {
        let id = self.new_id();
        self.listeners.lock().output.insert(id, listener);
        self.send_as(id, Request::Spawn(spawn))?;
        self.answer(id)?;
        Ok(Process { agent: self.clone(), id })
    }

    pub fn listen(&self, listener: NoticeListener) {
        self.listeners.lock().notices.push(listener);
    }

    pub fn notify(&self, notice: &Notice) {
        self.listeners.lock().notices.retain_mut(|listener| listener(notice));
    }

    /// Forgets all but one process, which is kept with something that goes with it.
    pub fn forget_session(&self, kept: Option<(Process, Box<dyn Any + Send>)>) {
        let (id, resident) = kept.map(|(process, resident)| (process.id, resident)).unzip();
        let mut listeners = self.listeners.lock();
        listeners.output.retain(|process, _| Some(*process) == id);
        listeners.notices.clear();
        self.deliver(|inbox| {
            inbox.exits.retain(|process, _| Some(*process) == id);
            inbox.replies.clear();
            // It refers to this agent, which nothing would drop once the line has ended.
            *self.resident.lock() = resident.filter(|_| !inbox.gone);
        });
    }

    pub fn take_resident(&self) -> Option<Box<dyn Any + Send>> {
        self.resident.lock().take()
    }

    fn new_id(&self) -> CallId {
        CallId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    fn send_as(&self, id: CallId, request: Request) -> Result<()> {
        let sent = self.socket.lock().write_all(&protocol::encode(&Call { id, request }));
        sent.or_else(|error| bail!("the guest is gone ({error})"))
    }

    fn answer(&self, id: CallId) -> Result<Answer> {
        match self.reply(id, CALL_TIMEOUT)? {
            Some(Ok(answer)) => Ok(answer),
            Some(Err(Refusal::Other(cause) | Refusal::Mount { cause, .. })) => bail!(cause),
            None => bail!("the agent did not answer within {CALL_TIMEOUT:?}"),
        }
    }

    fn wait<T>(
        &self,
        timeout: Duration,
        mut look: impl FnMut(&mut Inbox) -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = self.starvation.deadline(timeout);
        let mut inbox = self.inbox.lock();
        loop {
            if let Some(found) = look(&mut inbox) {
                return Ok(Some(found));
            }
            ensure!(!inbox.gone, "the guest is gone");
            let Some(remaining) = deadline.remaining() else { return Ok(None) };
            self.arrived.wait_for(&mut inbox, remaining);
        }
    }

    fn deliver<T>(&self, change: impl FnOnce(&mut Inbox) -> T) {
        change(&mut self.inbox.lock());
        self.arrived.notify_all();
    }

    fn dispatch(&self, message: Message) {
        match message {
            Message::Ready => self.deliver(|inbox| inbox.ready = true),
            Message::Reply { id, result } => self.deliver(|inbox| inbox.replies.insert(id, result)),
            Message::Exit { process, status } => {
                if let Some(listener) = self.listeners.lock().output.get_mut(&process) {
                    [Stream::Stdout, Stream::Stderr].into_iter().for_each(|it| listener(it, &[]));
                }
                self.deliver(|inbox| inbox.exits.insert(process, status))
            }
            Message::Output { process, stream, bytes } => {
                if let Some(listener) = self.listeners.lock().output.get_mut(&process) {
                    listener(stream, &bytes);
                }
                // Someone may be waiting for what the listener has just seen.
                self.deliver(|_| ());
            }
            Message::Notice(notice) => self.notify(&notice),
        }
    }
}

/// A process in a guest. It ends, at the latest, with its session.
#[derive(Clone)]
pub struct Process {
    agent: Arc<Agent>,
    pub(super) id: CallId,
}

impl Process {
    /// `None` if it still runs after `timeout`.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Exit>> {
        self.wait_unless(timeout, || false)
    }

    /// Like `wait`, but gives up as soon as output has made `enough` true.
    pub fn wait_unless(
        &self,
        timeout: Duration,
        enough: impl Fn() -> bool,
    ) -> Result<Option<Exit>> {
        let look = |inbox: &mut Inbox| {
            inbox.exits.get(&self.id).map(|&exit| Some(exit)).or(enough().then_some(None))
        };
        Ok(self.agent.wait(timeout, look)?.flatten())
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.agent.call(Request::Input { process: self.id, bytes: bytes.to_vec() }).map(drop)
    }

    /// Like `write`, but it returns at once, and nobody hears if the process does not take the bytes.
    pub fn send(&self, bytes: Vec<u8>) {
        let _ = self.agent.send_as(CallId::UNANSWERED, Request::Input { process: self.id, bytes });
    }

    /// Like `write`, but it waits for as long as the process takes to read.
    pub fn feed(&self, bytes: Vec<u8>, timeout: Duration) -> Result<()> {
        let id = self.agent.send(Request::Feed { process: self.id, bytes })?;
        ensure!(matches!(self.agent.reply(id, timeout)?, Some(Ok(_))), "it reads no more");
        Ok(())
    }

    pub fn close_input(&self) -> Result<()> {
        self.agent.call(Request::CloseInput { process: self.id }).map(drop)
    }

    pub fn resize(&self, window: protocol::Window) -> Result<()> {
        self.agent.call(Request::Resize { process: self.id, window }).map(drop)
    }

    /// Signals the process and its group.
    pub fn signal(&self, signal: rustix::process::Signal) -> Result<()> {
        self.agent.call(Request::Signal { process: self.id, signal: signal.as_raw() }).map(drop)
    }

    pub fn kill(&self) -> Result<()> {
        self.signal(rustix::process::Signal::KILL)
    }
}
