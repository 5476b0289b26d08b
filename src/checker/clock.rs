//! Vector clocks that share their parts, so that passing one on costs nothing and joining two costs their difference.

use std::rc::Rc;

/// For each key, the time before which its accesses are known to be complete. It is a binary trie without the nodes
/// that would have one child.
#[derive(Clone, Default)]
pub struct Clock(Option<Rc<Node>>);

enum Node {
    Leaf {
        key: u64,
        time: u32,
    },
    /// Its keys have the bits of `prefix` above `bit`, and that bit picks the child.
    Branch {
        prefix: u64,
        bit: u64,
        children: [Rc<Node>; 2],
    },
}

impl Node {
    fn prefix_and_bit(&self) -> (u64, u64) {
        match *self {
            Self::Leaf { key, .. } => (key, 0),
            Self::Branch { prefix, bit, .. } => (prefix, bit),
        }
    }

    fn has_children(&self, wanted: &[Rc<Self>; 2]) -> bool {
        matches!(self, Self::Branch { children, .. } if children.iter().zip(wanted).all(|(a, b)| Rc::ptr_eq(a, b)))
    }
}

fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | (bit - 1))
}

fn join(a: &Rc<Node>, b: &Rc<Node>, visits: &mut u64) -> Rc<Node> {
    if Rc::ptr_eq(a, b) {
        return a.clone();
    }
    *visits += 1;
    let ((a_prefix, a_bit), (b_prefix, b_bit)) = (a.prefix_and_bit(), b.prefix_and_bit());
    if a_bit < b_bit {
        return join(b, a, visits);
    }
    let children = match (&**a, &**b) {
        (Node::Leaf { time, .. }, Node::Leaf { time: other, .. }) if a_prefix == b_prefix => {
            return if time >= other { a.clone() } else { b.clone() };
        }
        (Node::Branch { children, .. }, Node::Branch { children: others, .. })
            if (a_prefix, a_bit) == (b_prefix, b_bit) =>
        {
            [0, 1].map(|side| join(&children[side], &others[side], visits))
        }
        (Node::Branch { children, .. }, _) if above(b_prefix, a_bit) == a_prefix => {
            let (mut children, side) = (children.clone(), usize::from(b_prefix & a_bit != 0));
            children[side] = join(&children[side], b, visits);
            children
        }
        _ => {
            let bit = 1 << (a_prefix ^ b_prefix).ilog2();
            let children = if a_prefix & bit == 0 { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] };
            return Rc::new(Node::Branch { prefix: above(a_prefix, bit), bit, children });
        }
    };
    match [a, b].into_iter().find(|node| node.has_children(&children)) {
        Some(same) => same.clone(),
        None => Rc::new(Node::Branch { prefix: a_prefix, bit: a_bit, children }),
    }
}

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn get(&self, wanted: u64) -> u32 {
        let mut node = self.0.as_deref();
        loop {
            match node {
                Some(Node::Branch { bit, children, .. }) => node = Some(&children[usize::from(wanted & bit != 0)]),
                Some(Node::Leaf { key, time }) if *key == wanted => return *time,
                _ => return 0,
            }
        }
    }

    /// Adds the work that it took to `visits`.
    pub fn join(&mut self, other: &Self, visits: &mut u64) {
        match (&self.0, &other.0) {
            (Some(own), Some(other)) => self.0 = Some(join(own, other, visits)),
            (None, Some(_)) => *self = other.clone(),
            (_, None) => {}
        }
    }

    pub fn advance(&mut self, key: u64, time: u32, visits: &mut u64) {
        if time > self.get(key) {
            self.join(&Self(Some(Rc::new(Node::Leaf { key, time }))), visits);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn a_join_has_the_later_time_of_every_key() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys: Vec<u64> = (0..64).map(|_| random.u64(..) >> random.u32(..64)).collect();
        let mut clocks = vec![(Clock::default(), std::collections::HashMap::new()); 8];
        for _ in 0..2000 {
            let (other, other_times) = clocks[random.usize(..8)].clone();
            let (clock, times) = &mut clocks[random.usize(..8)];
            let mut changes = vec![(keys[random.usize(..64)], random.u32(1..))];
            clock.advance(changes[0].0, changes[0].1, &mut 0);
            if random.u8(..4) == 0 {
                clock.join(&other, &mut 0);
                changes.extend(other_times);
            }
            for (key, time) in changes {
                times.insert(key, time.max(times.get(&key).copied().unwrap_or(0)));
            }
            assert!(keys.iter().all(|key| clock.get(*key) == times.get(key).copied().unwrap_or(0)));
        }
    }
}
