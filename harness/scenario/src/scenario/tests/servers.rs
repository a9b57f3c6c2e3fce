//! The rules of `http`, of the longer forms of `requests`, of SQL clients and of clusters.

use super::rules::assert_refused;
use super::*;
use crate::scenario::amend;

const HTTP: &str = "target: {command: {start: s}}
workload: {http: {port: 80, put: 'PUT /{key}', get: {send: 'GET /{key}', value: /v}}}";
const LINES: &str = "target: command
workload: {requests: {run: r, send: '{key} {value}', ack: {matches: 'ok.*'}, get: '{key}'}}";
const SQL: &str = "target: command\nworkload: {bank: {client: sqlite3}}";

#[test]
fn http_requests() {
    assert_refused(
        HTTP,
        &[
            ("workload.http.put=PUT http://localhost/{key}", "`port` names the server"),
            ("workload.http.put=put /{key}", "a method in capitals"),
            ("workload.http.put=PUT /a b/{key}", "%20"),
            ("workload.http.put=PUT /a", "must hold {key}"),
            ("workload.http.put={send: 'PUT /{key}', body: x}", "must hold {value}"),
            ("workload.http.put={send: 'PUT /{key:b64}'}", "base64, json, url"),
            ("workload.http.put={send: 'PUT /{key}', value: /v}", "only `get`"),
            ("workload.http.get.value=v", "starts with `/`"),
            ("workload.http.get.bdy=v", "mean `body`"),
            ("workload.http.get=null", "without `dump`"),
            ("workload.http.delete=DELETE /{key}/{value}", "nothing to put in {value}"),
            ("workload.http.batch=PUT /{key}/{value}/{key2}", "must hold {value2}"),
            ("workload.http.headers.Content-Length=1", "set for you"),
            ("workload.http.headers.A=\"a\\nb\"", "one line"),
            ("workload.http.checkpoint_every=3", "no `checkpoint`"),
            ("target.command.start=null", "nothing would listen"),
            ("target.command.members=9", "at most"),
        ],
    );
}

#[test]
fn lines_and_patterns() {
    assert_refused(
        LINES,
        &[
            ("workload.requests.ack.matches=a)|(b", "not a regular expression"),
            ("workload.requests.ack.matches=ok {value}", "cannot hold {value}"),
            ("workload.requests.delete=DEL", "must hold {key}"),
            ("workload.requests.get={send: '{key}', found: yes}", "must hold {value}"),
            ("workload.requests.get={send: '{key}', found: {matches: '.*'}}", "a group"),
            ("workload.requests.checkpoint=SAVE {key}", "nothing to put in {key}"),
            ("workload.requests={ack: 'ok {value}', delete: 'DEL {key}'}", "an ack of its own"),
            ("workload.requests={get: null, promise_reads: true}", "no `get`"),
            ("target.command.members=2", "no `start`"),
        ],
    );
    let unquoted = LINES.replace("get: '{key}'", "get: {key}");
    let error = Folder::new().write("s.yaml", unquoted).load("s.yaml", &[]).unwrap_err();
    assert!(error.to_string().contains("quotes around text"), "{error}");
}

#[test]
fn sql_clients() {
    assert_refused(
        SQL,
        &[
            ("workload.bank.client=null", "given its `client`"),
            ("workload={ddl: {client: c}}", "only `bank` and `append`"),
            ("target=minidb", "needs a `command` target"),
            ("target.command.dump=d", "remove this"),
            ("workload.bank.checkpoint_every=5", "no `checkpoint`"),
        ],
    );
}

#[test]
fn each_member_gets_a_volume_like_data() {
    let sets = ["target.command.members=2", "volumes={data: {fs: xfs}, data2: {fs: btrfs}}"];
    let scenario = one(HTTP, &sets);
    let volumes: Vec<_> =
        scenario.volumes.iter().map(|(name, it)| (&**name, it.fs.name())).collect();
    assert_eq!(volumes, [("data1", "xfs"), ("data2", "btrfs")]);
    for scenario in [scenario, one(LINES, &[]), one(SQL, &[])] {
        let json = serde_json::to_string(&scenario).unwrap();
        assert_eq!(serde_json::from_str::<Scenario>(&json).unwrap(), scenario);
        assert_eq!(amend(&scenario, &[]).unwrap(), scenario);
    }
}
