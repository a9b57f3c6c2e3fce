//! `faults: all`: the scenario with no fault, and again with each fault that suits it.

use crashfarm_config::yaml::{Node, Result, Value};
use crashfarm_core::Expect;
use serde_json::json;

use super::model::Scenario;

const OF_MEMBER: &str = "member_power_cut";

/// Each fault with whether it is tried on every volume, and its words if a pass without it must say so.
const FAULTS: [(&str, bool, Option<&str>); 7] = [
    ("disk_full", true, Some("a full disk")),
    ("io_error", true, Some("I/O errors")),
    ("bit_rot", true, Some("bit rot")),
    ("restart", false, None),
    ("crash_in_recovery", false, None),
    ("neighbour_fsync", true, None),
    (OF_MEMBER, false, Some("the failure of one member")),
];

/// The scenarios that a tree stands for, each with the end of its name. `finish` makes one of a tree.
pub fn expand(
    tree: &mut Node,
    finish: impl Fn(&mut Node) -> Result<Scenario>,
) -> Result<Vec<(Scenario, String)>> {
    // Merging has made a list of one choice out of the word.
    let all = tree.get(&["faults"]).filter(|node| {
        matches!(&node.value, Value::List(items) if matches!(&items[..], [it] if it.get(&["all"]).is_some()))
    });
    let Some(place) = all.map(|node| node.place.clone()) else {
        return Ok(vec![(finish(tree)?, String::new())]);
    };
    tree.remove("faults");
    let plain = Scenario { is_of_all_faults: true, ..finish(tree)? };
    if plain.expect != Expect::Pass {
        return Err(place.error("with `expect`, name the fault that is to show the violation"));
    }
    let mut scenarios = vec![(plain.clone(), String::new())];
    for (fault, is_of_volume, _) in FAULTS {
        let volumes = plain.volumes.keys().map(Some).filter(|_| is_of_volume);
        for volume in volumes.chain((!is_of_volume).then_some(None)) {
            let (mut tree, keys) =
                (tree.clone(), volume.map_or(json!({}), |it| json!({"volume": it})));
            // Together with pauses, a power cut can split a cluster.
            let pauses = (fault == OF_MEMBER).then(|| json!({"member_pause": {}}));
            let faults = [json!({fault: keys})].into_iter().chain(pauses).collect();
            *tree.slot("faults", &place) = Node::from_json(faults, &place);
            let on = volume.filter(|_| plain.volumes.len() > 1).map(|it| format!(" on {it}"));
            let suffix = format!("[{fault}{}]", on.unwrap_or_default());
            // A fault that the scenario's other keys rule out does not suit it.
            let suited = finish(&mut tree).ok().map(|it| Scenario { is_of_all_faults: true, ..it });
            scenarios.extend(suited.map(|it| (it, suffix)));
        }
    }
    Ok(scenarios)
}

/// The faults that a pass of this scenario says nothing of, in words.
pub fn untried_faults(scenario: &Scenario) -> Vec<&'static str> {
    let is_tried = |name: &str| {
        scenario.is_of_all_faults
            || scenario.is_one_command()
            || name == OF_MEMBER && scenario.target.member_count() < Some(2)
            || scenario.faults.iter().any(|it| it.name() == name)
    };
    let others = FAULTS.into_iter().filter(|(name, ..)| !is_tried(name)).filter_map(|it| it.2);
    // Schedules take the place of the usual crash, and seldom cut within a write.
    let lacks_crash = scenario.member_faults().is_some() && !scenario.is_of_all_faults;
    lacks_crash
        .then_some("a power cut of all members at each call")
        .into_iter()
        .chain(others)
        .collect()
}
