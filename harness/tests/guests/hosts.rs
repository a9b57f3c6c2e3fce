//! Hosts that differ from the developer's: in their QEMU, their firmware, or their load.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::folder::TestFolder;

const QEMU: &str = "qemu-system-x86_64";

const ONE_WRITE: &str = r#"
target:
  command: {setup: echo 0 > /data/n, dump: 'echo "n $(cat /data/n)"'}
workload:
  script: {run: echo @try n 1; $WORK; echo 1 1<> /data/n; sync; echo @ack}
crash: {states: 2}
"#;

/// Makes SeaBIOS the machine's default firmware, as it is everywhere but on Debian 12, and has the
/// initramfs end `$TAIL` bytes into a page.
const SEABIOS: &str = r#"
arguments=("$@")
for at in "${!arguments[@]}"; do
  if [ "${arguments[at]}" = -initrd ]; then
    cp "${arguments[at + 1]}" "$HERE/initrd-$$" && chmod u+w "$HERE/initrd-$$"
    truncate -s %4096 "$HERE/initrd-$$" && truncate -s +$TAIL "$HERE/initrd-$$"
    arguments[at + 1]=$HERE/initrd-$$
  fi
done
exec "$REAL" -L "$HERE/firmware" "${arguments[@]}"
"#;

fn with_seabios(tail: u32) -> TestFolder {
    let mut here = TestFolder::new();
    here.shell("mkdir firmware; cp /usr/share/seabios/bios-microvm.bin firmware");
    here.wrap(QEMU, &format!("TAIL={tail}\n{SEABIOS}"));
    here
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn guests_boot_where_seabios_is_the_default_wherever_the_initramfs_ends() {
    for tail in [0, 1024, 2048, 3072, 4092] {
        with_seabios(tail).crashfarm(&["doctor", "--accel", "tcg"]).exits(0).says("booted by tcg");
    }
    let run = ["minidb-safe", "--set", "crash.states=4"];
    with_seabios(3500).run(&run).exits(0).says("PASS minidb-safe");
}

#[test]
fn a_qemu_that_cannot_serve_is_refused_with_what_to_install() {
    let cases = [
        (r#"echo "QEMU emulator version 6.2.0 (Debian 1:6.2+dfsg)""#, "needs QEMU 7.2 or later"),
        (r#""$REAL" "$@" | grep -v ^microvm"#, "without the machine type microvm"),
        (r#"exec "$REAL" "${@/qboot.rom/no/qboot.rom}""#, "lacks its firmware qboot.rom"),
    ];
    for (script, complaint) in cases {
        let mut here = TestFolder::new();
        here.wrap(QEMU, script);
        here.crashfarm(&["doctor", "--accel", "tcg"]).exits(3).says(complaint).says("install");
        here.run(&["script-replace-file", "--accel", "tcg"]).exits(3).says(complaint);
    }
}

#[test]
fn a_failed_boot_shows_the_error_of_the_agent() {
    let mut here = TestFolder::new();
    // Another device in place of the network card, which the agent then cannot bring up.
    here.wrap(QEMU, r#"exec "$REAL" "${@/virtio-net-device,netdev=net/virtio-rng-device}""#);
    let ran = here.crashfarm(&["doctor", "--accel", "tcg"]).exits(3);
    ran.says("agent: setting up the network").says("Kernel panic");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn doctor_says_why_kvm_is_unused_and_results_name_their_machine() {
    let mut here = TestFolder::new();
    here.wrap(QEMU, r#"[[ "$*" != *"-accel kvm"* ]] && exec "$REAL" "$@""#);
    let doctor = here.crashfarm(&["doctor"]).exits(0).says("booted by tcg");
    let line = doctor.said.lines().find(|line| line.starts_with("unused  kvm")).unwrap();
    assert!(line.contains("/dev/kvm") || line.contains("a trial boot failed"), "{line}");

    let small = "workload.requests={ops: 5, value_size: 16}";
    let flags = ["--fail-fast", "--machine", "vm", "--shrink", "0s", "--set", small];
    let ran = here.run(&[&["sqlite-default"][..], &flags].concat());
    let entry = ran.exits(0).entry("sqlite");
    let finding = here.path().join("out-1").join(entry["findings"][0]["path"].as_str().unwrap());
    let manifest: Value =
        serde_json::from_slice(&fs::read(finding.join("finding.json")).unwrap()).unwrap();
    assert_eq!([&entry["machine"], &manifest["finding"]["machine"]], ["tcg", "tcg"]);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_program_that_needs_avx_is_told_so_and_can_run() {
    let here = TestFolder::new();
    let program = |instruction: &str| {
        format!("fn main() {{ unsafe {{ std::arch::asm!({instruction:?}) }} }}")
    };
    here.compile("avx", &program("vpaddd ymm0, ymm0, ymm0"));
    here.compile("ud2", &program("ud2"));
    here.write("avx.yaml", &format!("{ONE_WRITE}guest: {{programs: [./avx, ./ud2]}}"));
    let run = |sets: &[&str]| {
        here.run_with(&["avx.yaml", "--accel", "tcg", "--fail-fast", "--shrink", "0s"], sets)
    };
    run(&["env.WORK=avx"]).exits(3).says("such as one of AVX").says("--set guest.cpu=max");
    run(&["env.WORK=avx", "guest.cpu=max"]).exits(0);

    // Only a crash leaves the marker, so only recovery runs the program.
    let marked = "workload.script.run=touch /data/busy; sync; echo @try n 1; \
                  echo 1 1<> /data/n; sync; echo @ack; rm /data/busy";
    let recovers = |with| format!("target.command.check=test ! -e /data/busy || {with}");
    run(&[marked, &recovers("avx")]).exits(3).says("--set guest.cpu=max");
    run(&[marked, &recovers("ud2")]).exits(1).says("corrupt");
}

/// Busy loops, which end when this is dropped.
struct Load(Vec<Child>);

impl Drop for Load {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_guest_that_is_starved_of_processor_time_does_not_time_out() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let core = allowed.trim().split([',', '-']).next().unwrap();
    let mut here = TestFolder::new();
    here.wrap(QEMU, &format!(r#"exec taskset -c {core} "$REAL" "$@""#));
    let work = "env: {WORK: 'dd if=/dev/zero of=/dev/null bs=1 count=150000'}\ntimeouts: {op: 3s}";
    here.write("slow.yaml", &format!("{ONE_WRITE}{work}"));
    // The guest boots while it prepares the volumes of this scenario, before the load begins.
    let setup = format!("target.command.setup=echo 0 > /data/n; true {:?}", here.path());
    let command = here.command(&["run", "slow.yaml", "--jobs=1", "--out=out", "--set", &setup]);
    let mut running = crate::nightly::Background::start(command);
    running.await_line("recording");
    let hog = |_| {
        let mut hog = Command::new("taskset");
        hog.args(["-c", core, "yes"]).stdout(Stdio::null()).spawn().unwrap()
    };
    let load = Load((0..8).map(hog).collect());
    running.await_line("checking");
    drop(load);
    running.finish(&here.path().join("out")).exits(0);
}

#[test]
fn a_postgres_without_amcheck_is_refused_before_it_runs() {
    let here = TestFolder::new();
    here.shell(
        "mkdir -p pg/bin pg/lib; touch pg/lib/plpgsql.so
         for program in postgres initdb; do cp /bin/true pg/bin/$program; done",
    );
    let validate = ["validate", "postgres-safe", "--set", "target.postgres.bindir=pg/bin"];
    here.crashfarm(&validate).exits(2).says("lacks the module amcheck").says("install");
    here.shell("touch pg/lib/amcheck.so");
    here.crashfarm(&validate).exits(0);
}

#[test]
fn a_git_that_lacks_the_setting_is_inconclusive_and_not_a_violation() {
    let newer = ["git-fsync", "--set", "env.GIT_CONFIG_KEY_0=core.fsyncOfTheFuture"];
    TestFolder::new().run(&newer).exits(3).says("needs Git 2.36 or later");
}
