//! Puts a fault into words, in the manner of a compiler: what is wrong, a line for each place, and what would help.

use super::faults::{Act, Fault, Gap, Origin, Use};
use super::report::Finding;
use super::sites::{SiteId, Sites, Verb};
use super::spot::{Owner, Spot};
use crate::data::{Api, shape};
use crate::manifest::Case;
use crate::outcome::Reason;

/// How many callers a place names.
const MOST_CALLERS: usize = 2;

pub struct Words<'a> {
    pub sites: &'a Sites,
    pub case: &'a Case,
}

/// A finding before it is laid out.
struct Draft {
    reason: Reason,
    title: String,
    /// The main one is first.
    notes: Vec<(SiteId, String)>,
    help: Option<String>,
}

/// A number, or coordinates if there are several axes.
fn position(index: u64, sizes: [u32; 3]) -> String {
    let [x, y, z] = sizes.map(u64::from);
    match (y, z) {
        (1, 1) => index.to_string(),
        (_, 1) => format!("({}, {})", index % x, index / x),
        _ => format!("({}, {}, {})", index % x, index / x % y, index / x / y),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Words<'_> {
    fn by_api<T>(&self, cuda: T, opencl: T) -> T {
        if self.case.api() == Api::Cuda { cuda } else { opencl }
    }

    fn who(&self, act: &Act) -> String {
        let (thread, block) = self.by_api(("thread", "block"), ("work-item", "group"));
        let (within, of) = (position(act.thread as u64, act.geometry.block), position(act.block, act.geometry.grid));
        format!("{thread} {within} of {block} {of}")
    }

    fn note(&self, act: &Act, deed: &str) -> (SiteId, String) {
        (act.site, format!("{} {deed}", self.who(act)))
    }

    fn access(&self, act: &Act, what: &str) -> (SiteId, String) {
        let deed = match self.sites.get(act.site).verb {
            Verb::Write => format!("writes {what}"),
            Verb::Atomic => format!("updates {what} atomically"),
            Verb::CopyFrom => format!("starts a copy from {what}"),
            Verb::CopyTo => format!("starts a copy to {what}"),
            Verb::Read | Verb::Other => format!("reads {what}"),
        };
        self.note(act, &deed)
    }

    fn owner(&self, owner: &Owner) -> String {
        match (owner, owner.name(self.case)) {
            (_, Some(name)) if name.contains(' ') => name.to_owned(),
            (_, Some(name)) => format!("`{name}`"),
            (Owner::Private(function), _) => format!("a private variable of `{function}`"),
            (Owner::Provided(name), _) => name.to_string(),
            (Owner::Parameters, _) => "the kernel's parameters".into(),
            _ => "any buffer or array".into(),
        }
    }

    /// The bytes of one element. Outside buffers the type is not known, and the access stands for it.
    fn element_size(&self, spot: &Spot) -> i64 {
        if let Owner::Buffer(buffer) = spot.owner { self.case.buffers[buffer].stride as i64 } else { spot.size.into() }
    }

    /// The name to which an index can be put.
    fn array_name<'s>(&'s self, spot: &'s Spot) -> Option<&'s str> {
        spot.owner.name(self.case).filter(|_| !matches!(spot.owner, Owner::Pool(_)))
    }

    fn element(&self, spot: &Spot) -> String {
        let (size, name) = (self.element_size(spot), self.array_name(spot));
        let index = spot.offset.div_euclid(size);
        match (&spot.owner, name) {
            (Owner::Buffer(buffer), Some(name)) if (0..spot.len as i64).contains(&spot.offset) => {
                let coordinates = shape::coordinates(&self.case.buffers[*buffer].shape, index as usize);
                format!("`{name}{coordinates:?}`")
            }
            (Owner::Buffer(_), Some(name)) => format!("`{name}[{index}]`"),
            (_, Some(name)) if spot.offset == 0 && spot.len == size as u64 => format!("`{name}`"),
            (_, Some(name)) if spot.offset % size == 0 => format!("`{name}[{index}]`"),
            _ => format!("byte {} of {}", spot.offset, self.owner(&spot.owner)),
        }
    }

    fn in_space(&self, spot: &Spot) -> String {
        match spot.owner {
            Owner::Shared(ref name) | Owner::Pool(ref name) if !name.contains(' ') => {
                format!("{} in {} memory", self.element(spot), self.by_api("shared", "local"))
            }
            _ => self.element(spot),
        }
    }

    fn order_help(&self, gap: Gap, spot: &Spot) -> &'static str {
        let is_shared = spot.owner.is_shared();
        match (gap, self.case.api()) {
            (Gap::WithinWarp, _) => {
                "the lanes of a warp need not run in step; `__syncwarp()` or `__syncthreads()` between the two would order them"
            }
            (Gap::WithinBlock | Gap::BarrierFlags, Api::Cuda) => "`__syncthreads()` between the two would order them",
            (Gap::WithinBlock, _) if is_shared => "`barrier(CLK_LOCAL_MEM_FENCE)` between the two would order them",
            (Gap::WithinBlock, _) => "`barrier(CLK_GLOBAL_MEM_FENCE)` between the two would order them",
            (Gap::BarrierFlags, _) if is_shared => "the barrier between the two lacks `CLK_LOCAL_MEM_FENCE`",
            (Gap::BarrierFlags, _) => "the barrier between the two lacks `CLK_GLOBAL_MEM_FENCE`",
            (Gap::BetweenBlocks, Api::Cuda) => {
                "no barrier orders two blocks; use atomics for both, a second launch, or `__threadfence()` and then an atomic flag"
            }
            (Gap::BetweenBlocks, _) => {
                "no barrier orders two groups; use atomics for both, a second launch, or `mem_fence` and then an atomic flag"
            }
            (Gap::Copy, Api::Cuda) => {
                "the copy is under way until its own thread waits for it; other threads need a barrier after that wait"
            }
            (Gap::Copy, _) => "the copy is under way until `wait_group_events`; a barrier does not wait for it",
            (Gap::Scope, _) => "an atomic operation with the scope of one block is not atomic to other blocks",
        }
    }

    /// Explains a read that the source may not show.
    fn vector_hint(&self, act: &Act) -> &'static str {
        let site = self.sites.get(act.site);
        let is_vector = site.kernel.code[site.id as usize].opcode.split('.').any(|it| matches!(it, "v2" | "v4"));
        self.by_api(
            "",
            if is_vector { ". A store to one component of a vector reads and writes all of it" } else { "" },
        )
    }

    fn race(&self, spot: &Spot, earlier: &Act, later: &Act, gap: Gap) -> Draft {
        let verbs = [earlier, later].map(|act| self.sites.get(act.site).verb);
        let line = |act: &Act| self.sites.lines(act.site).into_iter().next().map(|it| (it.file, it.line));
        let is_one_line = line(earlier) == line(later) && !matches!(gap, Gap::BarrierFlags | Gap::Copy | Gap::Scope);
        let mut help: String = match verbs {
            [Verb::Write, Verb::Write] if is_one_line => {
                "they store different values; give each its own element, or use an atomic operation".into()
            }
            _ if is_one_line && gap != Gap::BetweenBlocks => {
                format!("{}; to update one element together, use an atomic operation", self.order_help(gap, spot))
            }
            _ => self.order_help(gap, spot).into(),
        };
        help += self.vector_hint(later);
        let notes = vec![self.access(later, "it"), self.access(earlier, "it")];
        Draft { reason: Reason::Race, title: format!("race on {}", self.in_space(spot)), notes, help: Some(help) }
    }

    fn outside(&self, spot: &Spot, act: &Act) -> Draft {
        let (size, owner) = (self.element_size(spot) as u64, self.owner(&spot.owner));
        let is_named = self.array_name(spot).is_some();
        let is_whole = spot.len.is_multiple_of(size) && spot.offset % size as i64 == 0 && u64::from(spot.size) <= size;
        let (title, what) = match spot.owner {
            Owner::Nothing => ("access outside every buffer and array".into(), format!("address {:#x}", spot.offset)),
            _ if is_named && is_whole => (
                format!("access outside {owner}, which has {}", counted(spot.len / size, "element")),
                self.element(spot),
            ),
            _ => (
                format!("access outside {owner}, which has {}", counted(spot.len, "byte")),
                format!("{} at byte {}", counted(spot.size.into(), "byte"), spot.offset),
            ),
        };
        Draft { reason: Reason::OutOfBounds, title, notes: vec![self.access(act, &what)], help: None }
    }

    fn unset(&self, origin: &Origin, used: &Use) -> Draft {
        let (title, first, help) = match origin {
            Origin::Memory(act, spot) => {
                let advice = "write it first, or give the buffer an `init` if the kernel may rely on its contents";
                let help = matches!(spot.owner, Owner::Buffer(_)).then(|| advice.to_owned() + self.vector_hint(act));
                (format!("{} is used before it is written", self.in_space(spot)), self.access(act, "it"), help)
            }
            Origin::Variable(site) => {
                ("a variable is used before it is set".into(), (*site, "it is read here".into()), None)
            }
            Origin::Shuffle(site) => (
                "a value is shuffled in from a lane that takes no part".into(),
                (*site, "the lane that is read has exited, does not exist, or is not in the mask".into()),
                None,
            ),
        };
        let then = match used {
            Use::Branch(act) => self.note(act, "branches on the value"),
            Use::Address(act) => self.note(act, "makes an address from the value"),
            Use::Output(spot, site) => {
                (site.unwrap_or(origin.site()), format!("the value reaches the output {}", self.element(spot)))
            }
        };
        Draft { reason: Reason::Uninitialized, title, notes: vec![first, then], help }
    }

    fn draft(&self, fault: &Fault) -> Draft {
        let stray = |title: String, note| Draft { reason: Reason::OutOfBounds, title, notes: vec![note], help: None };
        let barrier = |title: &str, notes, help: &str| Draft {
            reason: Reason::Barrier,
            title: title.into(),
            notes,
            help: Some(help.into()),
        };
        let all_must = self.by_api(
            "all threads of a block must reach the same barrier, or have exited",
            "all work-items of a group must reach the same barrier, with the same flags",
        );
        let mask_help = "a mask must name exactly the lanes that make the call, apart from those that have exited";
        match fault {
            Fault::Race { spot, earlier, later, gap } => self.race(spot, earlier, later, *gap),
            Fault::Outside { spot, act } => self.outside(spot, act),
            Fault::Unset { origin, used } => self.unset(origin, used),
            Fault::OutsideImage { buffer, texel, extent, act } => {
                let axes = extent.iter().zip(texel).rposition(|(&len, &at)| len > 1 || at != 0).unwrap_or(0) + 1;
                let sizes: Vec<_> = extent[..axes].iter().map(usize::to_string).collect();
                let image = buffer.map_or("an image".into(), |buffer| self.owner(&Owner::Buffer(buffer)));
                let title = format!("access outside {image}, which has {} texels", sizes.join(" by "));
                stray(title, self.access(act, &format!("the texel at {:?}, x first", &texel[..axes])))
            }
            Fault::OutsideArray { owner, array, index, act } => {
                let title = format!("access outside an array `{array}` in {}", self.owner(owner));
                stray(title, self.access(act, &format!("its element {index}")))
            }
            Fault::Misaligned { spot, act } => Draft {
                reason: Reason::Misaligned,
                title: format!("misaligned access to {}", self.owner(&spot.owner)),
                notes: vec![self.access(act, &format!("{} bytes at byte {}", spot.size, spot.offset))],
                help: Some("an access must start at a multiple of its size".into()),
            },
            Fault::SplitBarrier { one, other } => {
                let notes = vec![self.note(one, "waits at this barrier"), self.note(other, "waits at this one")];
                barrier("divergent barrier", notes, all_must)
            }
            Fault::ExitBeforeBarrier { waiter, leaver } => {
                let notes = vec![self.note(waiter, "waits at this barrier"), self.note(leaver, "returns without it")];
                barrier("divergent barrier", notes, all_must)
            }
            Fault::StuckBarrier { waiter } => {
                let notes = vec![self.note(waiter, "waits here for others, which wait elsewhere")];
                barrier("a barrier never opens", notes, all_must)
            }
            Fault::NotInOwnMask { act, mask } => {
                let note = self.note(act, &format!("is lane {}, which its mask {mask:#010x} lacks", act.thread % 32));
                barrier("wrong mask in a warp operation", vec![note], mask_help)
            }
            Fault::AbsentLane { act, mask, lane } => {
                let note = self.note(act, &format!("has the mask {mask:#010x}, and lane {lane} never comes"));
                barrier("wrong mask in a warp operation", vec![note], mask_help)
            }
        }
    }

    fn line(&self, site: SiteId, note: &str) -> String {
        let lines = self.sites.lines(site);
        let Some((own, callers)) = lines.split_first() else {
            let site = self.sites.get(site);
            return format!("line {} of the PTX: {note}", site.kernel.code[site.id as usize].ptx_line);
        };
        callers
            .iter()
            .take(MOST_CALLERS)
            .fold(format!("{own}: {note}"), |text, caller| format!("{text}, called from {caller}"))
    }

    pub fn finding(&self, fault: &Fault) -> Finding {
        let Draft { reason, title, notes, help } = self.draft(fault);
        let mut lines = vec![title];
        lines.extend(notes.iter().map(|(site, note)| self.line(*site, note)));
        lines.extend(help.map(|help| format!("help: {help}")));
        let traces: Vec<_> = notes.iter().map(|(site, _)| self.sites.lines(*site)).collect();
        let callers = traces.iter().flat_map(|trace| trace.iter().skip(1));
        let places = traces.iter().filter_map(|trace| trace.first()).chain(callers);
        let places: indexmap::IndexSet<_> = places.map(|source| (source.file.to_string(), source.line)).collect();
        let (owner, index) = match fault {
            Fault::Race { spot, .. }
            | Fault::Outside { spot, .. }
            | Fault::Misaligned { spot, .. }
            | Fault::Unset { origin: Origin::Memory(_, spot), .. }
            | Fault::Unset { used: Use::Output(spot, _), .. } => (Some(spot.owner.clone()), spot.index(self.case)),
            Fault::OutsideImage { buffer, .. } => (buffer.map(Owner::Buffer), None),
            Fault::OutsideArray { owner, .. } => (Some(owner.clone()), None),
            _ => (None, None),
        };
        let name = owner.and_then(|owner| owner.name(self.case).map(str::to_owned));
        Finding { reason, message: lines.join("\n  "), places: places.into_iter().collect(), name, index }
    }
}
