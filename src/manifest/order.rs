//! Orders things that need each other.

use std::collections::VecDeque;

/// The numbers below `count`, each after those that it `needs`. Second come those that a cycle holds up.
pub fn by_needs(count: usize, needs: impl Fn(usize) -> Vec<usize>) -> (Vec<usize>, Vec<usize>) {
    let mut needed_by = vec![Vec::new(); count];
    let mut unmet = vec![0; count];
    for (item, unmet) in unmet.iter_mut().enumerate() {
        for need in needs(item) {
            needed_by[need].push(item);
            *unmet += 1;
        }
    }
    let mut ready: VecDeque<usize> = (0..count).filter(|&item| unmet[item] == 0).collect();
    let mut order = Vec::new();
    while let Some(item) = ready.pop_front() {
        order.push(item);
        for &user in &needed_by[item] {
            unmet[user] -= 1;
            if unmet[user] == 0 {
                ready.push_back(user);
            }
        }
    }
    (order, (0..count).filter(|&item| unmet[item] > 0).collect())
}
