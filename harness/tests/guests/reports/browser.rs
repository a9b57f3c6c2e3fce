//! One page in headless Chromium, driven by the DevTools protocol over a pair of pipes.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use command_fds::{CommandFdExt, FdMapping};
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--remote-debugging-pipe",
];

pub struct Browser {
    child: Child,
    commands: PipeWriter,
    messages: BufReader<PipeReader>,
    session: Option<String>,
    last_id: u64,
    /// Since the page was opened.
    events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Browser {
        // Ubuntu's Chromium is a snap, which has a /tmp of its own.
        let profile = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let ((their_input, commands), (messages, their_output)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let child = Command::new("chromium")
            .args(FLAGS)
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .fd_mappings(vec![
                FdMapping { parent_fd: their_input.into(), child_fd: 3 },
                FdMapping { parent_fd: their_output.into(), child_fd: 4 },
            ])
            .unwrap()
            .spawn()
            .expect("this test needs chromium on PATH");
        let mut browser = Browser {
            child,
            commands,
            messages: BufReader::new(messages),
            session: None,
            last_id: 0,
            events: Vec::new(),
            _profile: profile,
        };
        let page = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": page["targetId"], "flatten": true});
        let attached = browser.call("Target.attachToTarget", attach);
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for domain in ["Page", "Network", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    pub fn open(&mut self, file: &Path) {
        let segment =
            |&byte: &u8| if byte == b'/' { "/".to_owned() } else { format!("%{byte:02X}") };
        let path: String = file.as_os_str().as_bytes().iter().map(segment).collect();
        self.events.clear();
        let navigated = self.call("Page.navigate", json!({"url": format!("file://{path}")}));
        assert_eq!(navigated["errorText"], Value::Null);
        self.until("location.protocol == 'file:' && document.readyState == 'complete'");
    }

    /// The value of a JavaScript expression, in which `$` and `$$` select one element and all.
    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let expression = format!(
            "(($, $$) => {expression})(\
               query => document.querySelector(query), query => [...document.querySelectorAll(query)])"
        );
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let answer = self.call("Runtime.evaluate", request);
        assert_eq!(answer["exceptionDetails"], Value::Null, "in {expression}");
        answer["result"]["value"].clone()
    }

    #[track_caller]
    pub fn until(&mut self, condition: &str) {
        for _ in 0..6000 {
            if self.eval(condition) == true {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        panic!("it never came true that {condition}");
    }

    /// The text of everything that a selector matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.eval(&format!("$$({}).map(node => node.textContent)", json!(selector)));
        serde_json::from_value(texts).unwrap()
    }

    /// Moves the mouse to the middle of an element.
    pub fn point_at(&mut self, selector: &str) {
        let node = format!("$({})", json!(selector));
        let rect = format!("({node}.scrollIntoView(), {node}.getBoundingClientRect().toJSON())");
        let rect = self.eval(&rect);
        let middle = |low, high| rect[low].as_f64().unwrap().midpoint(rect[high].as_f64().unwrap());
        let (x, y) = (middle("left", "right"), middle("top", "bottom"));
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": x, "y": y}));
    }

    /// The page has loaded nothing but itself, and has had no error.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let of = |method| Vec::from_iter(self.events.iter().filter(|it| it["method"] == method));
        assert_eq!(of("Network.requestWillBeSent").len(), 1, "{:#?}", self.events);
        assert_eq!(
            [of("Runtime.exceptionThrown"), of("Log.entryAdded")].concat(),
            [&Value::Null; 0]
        );
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium ended during {method}");
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                assert_eq!(message["error"], Value::Null, "in {method}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    fn send(&mut self, method: &str, params: Value) -> std::io::Result<()> {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = json!(session);
        }
        self.commands.write_all(format!("{message}\0").as_bytes())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.session = None;
        // Closed in good order, it ends its helpers and stops writing to the profile.
        if self.send("Browser.close", json!({})).is_ok() {
            let _ = std::io::copy(&mut self.messages, &mut std::io::sink());
        }
        let _ = self.child.wait();
    }
}
