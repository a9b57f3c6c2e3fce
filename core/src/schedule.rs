//! What happens to the members of a cluster, one after another, while its clients go on.
//!
//! At most a minority of them is without power at any moment. Pauses stand in for a network that fails,
//! so they may leave no majority for a moment.

use rand::RngExt;

use crate::posix::FileLoss;
use crate::seed::Seed;
use crate::text;

/// The most calls that a member which catches up may make before its next cut.
const CATCH_UP_CALLS_MAX: u64 = 12;

/// One step of a schedule. Members are counted from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// The clients work for a while, if the cluster lets them.
    Work,
    /// The same, but all members are back, and the cluster must take writes.
    Heal,
    Cut(usize),
    /// The scenario's `failover` is told that this member has gone.
    Failover(usize),
    Start(usize),
    Pause(usize),
    Resume(usize),
    /// The clients work until the member has made so many file calls.
    AwaitCalls(usize, u64),
    /// The clients wait until the member has made some file calls, and then no more.
    AwaitCalm(usize),
}

/// Some moves after which all members are back.
#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    pub words: String,
    pub moves: Vec<Move>,
}

/// What the power cuts of a schedule lose.
#[derive(Clone, Debug, PartialEq)]
pub enum Losing {
    /// A crash state that is drawn for each.
    Drawn,
    /// Of that state, only this.
    Only(FileLoss),
    Nothing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub number: u64,
    pub seed: Seed,
    pub episodes: Vec<Episode>,
    pub losing: Losing,
}

/// Which member a fault strikes, if the scenario says, and in how many episodes.
#[derive(Clone, Copy, Debug)]
pub struct Aim {
    pub member: Option<usize>,
    pub times: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct MemberFaults {
    pub members: usize,
    pub cuts: Option<Aim>,
    pub pauses: Option<Aim>,
}

/// The kinds of episode that have a power cut.
#[derive(Clone, Copy)]
enum Shape {
    /// The member that has lost data forms a majority with those that are behind.
    Split,
    AfterCatchingUp,
    Plain,
    WhileCatchingUp,
    /// It goes just as another comes back.
    Relay,
}

impl MemberFaults {
    /// The schedule with this number. Shapes and members take turns, so that a few schedules have them all.
    pub fn schedule(self, seed: Seed, number: u64) -> Schedule {
        let (first, seed) =
            (seed.derive("members").0 / 2, seed.derive(format_args!("schedule {number}")));
        let (rng, mut episodes) = (&mut seed.rng("episodes"), Vec::new());
        let mut shapes = Vec::from([Shape::AfterCatchingUp, Shape::Plain, Shape::WhileCatchingUp]);
        shapes.extend(self.cuts.filter(|it| it.member.is_none()).map(|_| Shape::Relay));
        if self.pauses.is_some() {
            shapes = shapes.into_iter().flat_map(|it| [Shape::Split, it]).collect();
        }
        let times = |aim: Option<Aim>| u64::from(aim.map_or(0, |it| it.times));
        for index in 0..times(self.cuts).max(times(self.pauses)) {
            let turn = (number + index) as usize;
            let own = (first as usize + number as usize + turn / shapes.len() + index as usize * 2)
                % self.members;
            let member = |aim: Option<Aim>| aim.and_then(|it| it.member).unwrap_or(own);
            let mut shape = (index < times(self.cuts)).then(|| shapes[turn % shapes.len()]);
            let (cut, may_pause) = (member(self.cuts), index < times(self.pauses));
            let other = (cut + rng.random_range(1..self.members)) % self.members;
            let behind = self.pauses.and_then(|it| it.member).unwrap_or(other);
            if matches!(shape, Some(Shape::Split)) && (!may_pause || behind == cut) {
                shape = Some(Shape::Plain);
            }
            let calls = rng.random_range(1..=CATCH_UP_CALLS_MAX);
            episodes.extend(shape.map(|it| self.with_cut(it, cut, [other, behind], calls)));
            if may_pause && !matches!(shape, Some(Shape::Split)) {
                let paused = member(self.pauses);
                let moves = vec![Move::Pause(paused), Move::Work, Move::Resume(paused)];
                episodes.push(Episode {
                    words: format!("member {} is paused for a while", paused + 1),
                    moves,
                });
            }
        }
        Schedule { number, seed, episodes, losing: Losing::Drawn }
    }

    fn with_cut(
        self,
        shape: Shape,
        cut: usize,
        [other, behind]: [usize; 2],
        calls: u64,
    ) -> Episode {
        use Move::{AwaitCalls, AwaitCalm, Cut, Failover, Pause, Resume, Start, Work};
        let outage = |member| vec![Cut(member), Failover(member), Work, Start(member)];
        let twice = |wait| [outage(cut), vec![wait, Cut(cut), Start(cut)]].concat();
        let once = format!("member {} loses power", cut + 1);
        let (words, moves) = match shape {
            Shape::Plain => (format!("{once}, and stays away for a while"), outage(cut)),
            Shape::AfterCatchingUp => {
                (format!("{once}, and again once it has caught up"), twice(AwaitCalm(cut)))
            }
            Shape::WhileCatchingUp => {
                (format!("{once}, and again while it catches up"), twice(AwaitCalls(cut, calls)))
            }
            Shape::Relay => (
                format!("{once} just as member {} is back from a power cut", other + 1),
                [outage(other), outage(cut)].concat(),
            ),
            Shape::Split => {
                let others = (0..self.members)
                    .map(|it| (behind + it) % self.members)
                    .filter(|&it| it != cut);
                let others = Vec::from_iter(others);
                let (behind, ahead) = others.split_at(self.members / 2);
                let all = |members: &[usize], act: fn(usize) -> Move| {
                    members.iter().copied().map(act).collect()
                };
                let names = |members: &[usize]| {
                    text::list(&Vec::from_iter(
                        members.iter().map(|it| format!("member {}", it + 1)),
                    ))
                };
                let meanwhile = if ahead.is_empty() {
                    String::new()
                } else {
                    format!(", with {} paused", names(ahead))
                };
                let moves: [Vec<Move>; 7] = [
                    all(behind, Pause),
                    vec![Work],
                    all(ahead, Pause),
                    vec![Cut(cut)],
                    all(behind, Resume),
                    vec![Failover(cut), Start(cut), Work],
                    all(ahead, Resume),
                ];
                let words = format!(
                    "writes miss {}; then {once}, and the members with less data go on together{meanwhile}",
                    names(behind)
                );
                (words, moves.concat())
            }
        };
        Episode { words, moves }
    }
}

impl Schedule {
    pub fn words(&self) -> String {
        Vec::from_iter(self.episodes.iter().map(|it| &*it.words)).join(". Then ")
    }

    /// All its moves. The cluster must work at first, and after each episode.
    pub fn moves(&self) -> impl Iterator<Item = Move> {
        let episodes =
            self.episodes.iter().flat_map(|it| it.moves.iter().copied().chain([Move::Heal]));
        [Move::Heal].into_iter().chain(episodes)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const ANY: Option<Aim> = Some(Aim { member: None, times: 3 });

    #[test]
    fn one_member_at_most_is_without_power_and_all_are_back_when_the_cluster_must_work() {
        let one = Some(Aim { member: Some(1), times: 2 });
        for (cuts, pauses) in [(ANY, None), (None, ANY), (ANY, ANY), (one, ANY), (ANY, one)] {
            for (members, number) in
                (2..=7).flat_map(|members| (0..30).map(move |it| (members, it)))
            {
                let (mut off, mut paused) = (BTreeSet::new(), BTreeSet::new());
                for step in
                    (MemberFaults { members, cuts, pauses }).schedule(Seed(1), number).moves()
                {
                    assert!(match step {
                        Move::Cut(it) => {
                            let is_aimed = cuts.unwrap().member.is_none_or(|own| own == it);
                            is_aimed && off.is_empty() && !paused.contains(&it) && off.insert(it)
                        }
                        Move::Start(it) => off.remove(&it),
                        Move::Pause(it) => pauses.is_some() && paused.insert(it),
                        Move::Resume(it) => paused.remove(&it),
                        Move::Heal => off.is_empty() && paused.is_empty(),
                        _ => true,
                    });
                }
            }
        }
    }

    #[test]
    fn eight_schedules_cut_a_follower_that_has_caught_up_whichever_member_leads() {
        for seed in 0..20 {
            let faults = MemberFaults { members: 3, cuts: ANY, pauses: None };
            let moves =
                (0..8).flat_map(|it| Vec::from_iter(faults.schedule(Seed(seed), it).moves()));
            let awaited = moves.filter_map(|it| {
                if let Move::AwaitCalm(member) = it { Some(member) } else { None }
            });
            assert!(BTreeSet::from_iter(awaited).len() > 1);
        }
    }
}
