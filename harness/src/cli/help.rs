//! What `--help` says after a command's flags. `make docs` copies it into the manual.

pub const CHECK: &str = "\
The verdict:
  SAFE          0  No state broke the rules. The next line says how much was checked.
  UNSAFE        1  A kill, a power cut or a full disk breaks them. The cause follows.
  error:        2  The command was not found, the folder is too large, or a flag is wrong.
  INCONCLUSIVE  3  The command failed, did not end, or changed nothing that is judged; --dump or --verify
                   fails with no crash, or looks at nothing that changed; or data has left the folder.

The cache keeps about the last 20 checks that found something. --disk-full applies only to posix. It
also lets each write succeed, and fails the file's close and next sync, as NFS does.";

pub const RUN: &str = "\
Results go to standard output, and progress to standard error. A run's first violation is printed
there as soon as it is confirmed. No earlier results, and no other tool's reports, are overwritten.

With --budget, every scenario runs once, and then the one that has had the least time goes next.
A run that the end of the budget cuts short is kept only if it has a finding. A scenario that gets
no run makes the exit code 3. One that is inconclusive 3 times in a row is not run again; after it
has reached a verdict, it gets 10 tries. The work of a guest that dies is tried on two more.

--resume does the runs that are missing, were cut short or inconclusive, or lack a finding's files.
It never removes a finding, and --budget counts the time of all invocations together. It refuses a
folder with other scenarios, --set values, seeds, shard, kernel or crashfarm version, or of another
build: a hash of every file that a scenario takes from the host, fixed when the command starts.

Ctrl-C, SIGTERM and SIGHUP leave full reports, marked unfinished; a second signal ends crashfarm at
once. SIGKILL or a full disk leaves journal.jsonl and the last summary.json. A scenario keeps 3
findings with one signature and 12 of one kind; further ones are only listed.

Environment:
  CRASHFARM_CACHE  where images and recordings go; default $XDG_CACHE_HOME/crashfarm or ~/.cache/crashfarm
  CRASHFARM_LOG    warn prints each retry; debug adds QEMU's command lines and each state's times;
                   trace adds every SQL statement";

pub const TEST: &str = "\
COMMAND runs one test again. It finds CRASHFARM_CHILD in its environment, and then serves these
lines until its input ends:
  work FOLDER  It writes to the folder, announces each write, and prints @done.
  read FOLDER  It opens the store there, prints @pair KEY VALUE for each pair, and then @done.

If either fails, it prints the error to standard error, and then @error. Other lines go to the log.
The announcements are those of the workload `script`, such as @try:1 KEY VALUE and @ack:1, and after
each it waits for the line `go`. A key or a value is + and its bytes, percent-encoded. In a @try,
the value - deletes its key.";

pub const REPLAY: &str = "\
The machine has the run's own root, so the target need not be installed. A finding that you have made
in the sandbox on this host opens there. Any other takes a guest with the run's kernel.

  REPRODUCED  1  The same kind of violation showed again.
  DIFFERENT   1  It did not, but another kind did.
  GONE        0  The state recovers, and keeps the promise.
  NOT SHOWN   3  So do a cluster's last disks, which says nothing of the live cluster. Use retest.

The programs and files that --set names are laid over the finding's root. It cannot change
guest.rootfs, wal_volume, the kind of target, or a volume other than its mount_options.";

pub const RETEST: &str = "\
It reads the scenario's files again, or takes the stored scenario if they are gone, and records with
the finding's seed. On posix volumes it checks 40 states, unless the finding needs a fault or a second
crash. It looks for no cause, and stores nothing. A finding of another user or host is retested in a
guest, and not at all if its scenario names paths on the host.

  FAILS         1  A state still fails.
  GONE          0  None of those states fails. Only the whole run, whose command it prints, gives a pass.
  NOT SHOWN     0  With --fs: that filesystem did not show it.
  INCONCLUSIVE  3  As for a run.";

pub const EXPLAIN: &str = "\
If no cause is proven yet, it makes the experiments, shrinks the state, and updates the finding and its
reports. An export is never changed. With --disk, a PostgreSQL relation's blocks are named too; btrfs
does not tell the files.";

pub const SHRINK: &str = "\
It goes on from the smallest state so far, and saves the result in the finding's folder. The cut never
moves to before a fault that it needs, and may not be the earliest if the violation comes and goes.
A crash by kill, sysrq or process keeps its cut, and a hang is not shrunk.";

pub const SHELL: &str = "\
For a scenario, the volumes are empty, and its commands are in $CRASHFARM_SETUP, $CRASHFARM_START and
so on. For a finding, the shell runs as root, before the target starts. Input from a pipe is a script.
What you write is thrown away.";

pub const EXPORT: &str = "\
The file is a tar of the finding's folder, followed by a line with its BLAKE3. No file is replaced.
--raw writes each volume as the crash left it, before its journal is replayed.";

pub const MERGE: &str = "\
It exits as the run without shards would have, and with 2 if a shard is missing or doubled, or differs
in anything that --resume compares. So host paths and libraries must be the same on every machine.
An unfinished shard makes the result unfinished.";

pub const HISTORY: &str = "\
Nights are ordered by when they began, and a commit that is run again keeps its first place. Results
of releases that recorded no start come first, under their folders' names. Findings are matched by
their proven causes, or else by their symptoms. A night in which a scenario was inconclusive, or
stopped at another violation, says nothing of its findings.

  new       It showed in its scenario's latest night, and in no earlier one.
  open      It has shown in every night since its first.
  flaky     It has gone and come back, or one commit and build had a night with it and one without.
  gone      It has not shown since some night. A rare one can be gone by chance.
  expected  Its scenario expects a violation.";

pub const PROBE: &str = "\
A pattern such as 2x8k is two writes of 8 KiB over blocks that were synced before. write, fallocate
and ftruncate first make the file 8 KiB longer in that way. O_DIRECT is that flag with no sync.

  ops/s          A loop in the guest. It says nothing of a real disk, since a flush costs next to nothing.
  flushes/op     The flushes that the disk received during that loop.
  acked writes   Up to 10 crash states of six more operations, judged as in a run. That they survived
                 is evidence, and no proof.
  a later write  The file grows by 16 MiB, other files fill the volume, and those bytes are written twice.

The virtual disk has no FUA (force unit access), so Linux flushes its whole cache where NVMe would
save one write. On such a disk a journal commit takes one flush and not two, and an overwrite with
O_DIRECT and O_DSYNC takes none. Whether the writes survive is the same there.

It exits with 0 once every row is measured, whatever the rows say, and with 3 if one cannot be.";
