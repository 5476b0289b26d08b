//! What to tell the user once the program has ended.

use super::shared::journal::Event;
use indexmap::IndexSet;
use std::path::Path;

/// How many kernels are named as a hint when none had a chosen name.
const NAMES_SHOWN: usize = 12;

pub struct Summary {
    pub lines: Vec<String>,
    /// The recorder saw no launch that it could have recorded.
    pub saw_nothing: bool,
}

/// `journal` is what this run added, and `unfinished` counts the launches that a process of it died in.
pub fn summarize(folder: &Path, journal: &str, unfinished: usize, on_failure: bool) -> Summary {
    let events: IndexSet<_> = journal.lines().filter_map(Event::parse).collect();
    let (mut loaded, mut saw_launch, mut stopped, mut recorded) = (false, false, false, unfinished);
    let (mut lines, mut ignored) = (Vec::new(), Vec::new());
    for event in events {
        match event {
            Event::Loaded { .. } => loaded = true,
            Event::Saw { wanted: true, .. } => saw_launch = true,
            Event::Saw { kernel, wanted: false } => ignored.push(kernel),
            Event::Recorded { .. } => recorded += 1,
            Event::Skipped { kernel, reason } => {
                saw_launch = true;
                lines.push(format!("warning: not recorded: {kernel}: {reason}"));
            }
            Event::Stopped { reason } => {
                stopped = true;
                lines.push(format!("warning: recording stopped: {reason}"));
            }
        }
    }
    if unfinished > 0 {
        lines.push("note: the program died during a launch, which is kept with its inputs".to_owned());
    }
    let saw_nothing = recorded == 0 && !saw_launch;
    lines.push(if recorded > 0 {
        let launches = if recorded == 1 { "launch" } else { "launches" };
        let folder = folder.to_string_lossy();
        let quoted = shlex::try_quote(&folder).unwrap_or_default();
        format!("recorded {recorded} {launches}; to make cases: kerncase import {quoted} --into .")
    } else if saw_launch && !lines.is_empty() {
        "recorded nothing".to_owned()
    } else if saw_launch {
        format!("recorded nothing: no launch {}", if on_failure { "failed" } else { "was in the chosen frames" })
    } else if !ignored.is_empty() {
        let more = if ignored.len() > NAMES_SHOWN { ", and more" } else { "" };
        ignored.truncate(NAMES_SHOWN);
        format!("error: no kernel has a name given to --kernel; the program launched {}{more}", ignored.join(", "))
    } else if loaded || stopped {
        "error: the recorder saw no launch".to_owned()
    } else {
        "error: the recorder never loaded: the program used neither CUDA nor an OpenCL loader, or it cleared its \
         environment, or it runs in a container or as another user"
            .to_owned()
    });
    Summary { lines, saw_nothing }
}
