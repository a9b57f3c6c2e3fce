//! The probe's two tables. Their columns are fixed, so that each row can be printed when it is known.

use crashfarm_core::Kind;

use super::{Rate, Refused, Survival, SyncCase};

pub fn overwriting() -> String {
    let head = line(["method", "writes", "ops/s", "flushes/op", "acked writes", ""]);
    format!("Overwriting a file\n{head}")
}

pub fn growing() -> String {
    let last = "a later write on a full disk";
    let head = line(["method", "grown by", "ops/s", "flushes/op", "acked writes", last]);
    format!("Growing a file by 8 KiB, and writing those\n{head}")
}

pub fn row(
    sync_case: SyncCase,
    rate: &Rate,
    survival: Survival,
    refused: Option<Refused>,
) -> String {
    let survival = match survival {
        Survival::Survived(states) => format!("survived {states} crashes"),
        Survival::Failed(Kind::LostAck) => "LOST".to_owned(),
        Survival::Failed(kind) => format!("LOST ({kind})"),
    };
    let refused = match refused {
        None => "",
        Some(Refused::AtOnce) => "fails",
        Some(Refused::WhenRewritten) => "fails the second time",
        Some(Refused::Never) => "succeeds",
    };
    let (ops, flushes) =
        (format!("{:.0}", rate.ops_per_second), format!("{:.2}", rate.flushes_per_op));
    line([sync_case.method, sync_case.pattern, &ops, &flushes, &survival, refused])
}

fn line([method, pattern, ops, flushes, survival, refused]: [&str; 6]) -> String {
    let line =
        format!("{method:15}  {pattern:9}  {ops:>7}  {flushes:>10}  {survival:19}  {refused}");
    line.trim_end().to_owned()
}
