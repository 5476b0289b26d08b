//! What an observer is told.

use super::{launch, text};
use crate::ptx::{Event, Observer, Options, Step};

#[derive(Default)]
struct Log(Vec<String>);

impl Observer for Log {
    fn event(&mut self, step: &Step, event: &Event) {
        let what = match *event {
            Event::Access { access, addresses } => {
                let address = addresses[step.lanes.leader()];
                let object = step.object_at(address).unwrap();
                format!("{:?} {:?} {}+{}", access.order, access.kind, object.name, address - object.bounds.start)
            }
            Event::Fence { order, scope } => format!("fence {order:?} {scope:?}"),
            Event::Barrier { arrivals, forced, .. } => {
                format!("barrier from {} places, forced {forced}", arrivals.len())
            }
            Event::Warp { kind, mask, present, forced, .. } => {
                format!("{kind:?} {mask:x} {present:x}, forced {forced}")
            }
            Event::Exit => "exit".into(),
            _ => return,
        };
        self.0.push(format!("{} threads: {what}", step.lanes.count()));
    }
}

fn log(body: &str) -> Vec<String> {
    let mut log = Log::default();
    launch(&text("", body), 1, 8, Options { observer: Some(&mut log), ..Options::default() }).0.unwrap();
    log.0
}

#[test]
fn it_sees_accesses_with_their_objects_and_forgives_stray_ones() {
    let body = ".shared .u32 tile[4]; setp.gt.u32 %p0, %t, 4; @%p0 st.shared.u32 [tile + 4000], 1; membar.gl;
        @%p0 atom.acquire.gpu.add.u32 %r2, [%mine], 1;";
    let expected = [
        "3 threads: Weak Write tile+4000",
        "8 threads: fence Sequential Device",
        "3 threads: Acquire Atomic(Add) out+20",
        "8 threads: exit",
    ];
    assert_eq!(log(body), expected);
}

#[test]
fn it_sees_a_warp_operation_that_had_to_be_forced() {
    let body = "setp.gt.u32 %p0, %t, 1; @%p0 bra REST; bar.warp.sync 0xff; bar.sync 0; exit; REST: bar.sync 0;";
    assert_eq!(
        log(body)[..2],
        ["2 threads: Barrier ff 3, forced true", "8 threads: barrier from 2 places, forced false"]
    );
}
