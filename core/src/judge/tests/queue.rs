//! The judge of a queue, against a simulation of a correct one.

use std::collections::BTreeSet;

use rand::RngExt;

use crate::judge::{Observation, QueueVerb, judge, queue_dump};
use crate::{Contents, History, Op, OpEnd, OpOutcome, Position, Promise, QueueRules, Seed};

type Order = Vec<u8>;

/// A correct queue: what waits, what is handed out, and what is finished.
#[derive(Clone, Default)]
struct Model([Order; 3]);

impl Model {
    fn after(&self, verb: QueueVerb, message: u8) -> Model {
        let mut next = self.clone();
        next.0.iter_mut().for_each(|part| part.retain(|&it| it != message));
        next.0[QueueVerb::ALL.iter().position(|&it| it == verb).unwrap()].push(message);
        next
    }

    fn allows(&self, rules: QueueRules, found: &Order) -> bool {
        let [waiting, out, finished] = &self.0;
        let mut seen = BTreeSet::new();
        let firsts = Vec::from_iter(found.iter().copied().filter(|&it| seen.insert(it)));
        let in_order = firsts.iter().filter(|it| waiting.contains(it));
        waiting.iter().chain(out).all(|it| found.contains(it))
            && found.iter().all(|it| self.0.concat().contains(it))
            && (rules.may_redeliver
                || firsts == *found && finished.iter().all(|it| !found.contains(it)))
            && (!rules.is_fifo || in_order.eq(waiting))
    }
}

/// Every list of up to four of four messages.
fn all_orders() -> Vec<Order> {
    let of_length = |length: u32| {
        (0..4_u32.pow(length))
            .map(move |code| (0..length).map(|it| (code >> (2 * it)) as u8 % 4).collect())
    };
    (0..=4).flat_map(of_length).collect()
}

fn op(verb: QueueVerb, message: Option<u8>, tried: usize, acked: Option<usize>) -> Op {
    let end = acked.map(|at| OpEnd { at: Position(at), outcome: OpOutcome::Acked });
    Op { end, ..Op::new("", verb.writes(message.map(|it| it.to_string())), Position(tried)) }
}

fn passes(rules: QueueRules, ops: &[Op], cut: usize, found: &[u8]) -> bool {
    let history =
        History { ops: ops.to_vec(), contents: Some(Contents::Queue(rules)), ..History::default() };
    let dump = Some(queue_dump(found.iter().map(u8::to_string)));
    judge(
        &history,
        Promise::Durable,
        Position(cut),
        &Observation { dump, ..Observation::default() },
    )
    .is_empty()
}

#[test]
fn it_allows_exactly_what_a_correct_queue_can_hold() {
    let (rng, orders) = (&mut Seed(1).rng("queue"), all_orders());
    for _ in 0..120 {
        let rules = QueueRules { is_fifo: rng.random(), may_redeliver: rng.random() };
        let take = if rng.random() { QueueVerb::Pop } else { QueueVerb::Finish };
        let (mut models, mut ops, mut pushed) = (vec![Model::default()], Vec::new(), 0);
        for _ in 0..12 {
            let model = &models[ops.len()];
            let (verb, message) = match (rng.random_range(0..4), &model.0) {
                (0, [waiting, ..]) if !waiting.is_empty() => (take, waiting[0]),
                (1, [_, out, _]) if !out.is_empty() => (QueueVerb::Finish, out[0]),
                _ if pushed < 3 => (QueueVerb::Push, pushed),
                _ => continue,
            };
            pushed += u8::from(verb == QueueVerb::Push);
            models.push(model.after(verb, message));
            ops.push(op(verb, Some(message), 2 * ops.len(), Some(2 * ops.len() + 1)));
        }
        for (cut, found) in
            (0..=2 * ops.len()).flat_map(|cut| orders.iter().map(move |it| (cut, it)))
        {
            let is_legal =
                models[cut / 2..=cut.div_ceil(2)].iter().any(|it| it.allows(rules, found));
            assert_eq!(
                passes(rules, &ops, cut, found),
                is_legal,
                "{rules:?} {cut} {found:?} {ops:#?}"
            );
        }
    }
}

const STRICT: QueueRules = QueueRules { is_fifo: true, may_redeliver: false };

#[test]
fn pushes_that_overlap_have_either_order() {
    let push = |message, tried, acked| op(QueueVerb::Push, Some(message), tried, Some(acked));
    let ops = [push(0, 0, 2), push(1, 1, 3), push(2, 4, 5)];
    assert!(passes(STRICT, &ops, 6, &[1, 0, 2]) && !passes(STRICT, &ops, 6, &[0, 2, 1]));
}

#[test]
fn a_pop_with_no_answer_explains_one_loss() {
    let push = |message: u8| {
        op(QueueVerb::Push, Some(message), 2 * message as usize, Some(2 * message as usize + 1))
    };
    let ops = [push(0), push(1), op(QueueVerb::Finish, None, 4, None)];
    assert!(passes(STRICT, &ops, 5, &[1]) && passes(STRICT, &ops, 5, &[0, 1]));
    assert!(!passes(STRICT, &ops, 5, &[]) && !passes(STRICT, &ops, 4, &[1]));
}
