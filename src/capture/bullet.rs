//! The argument dumps of Bullet's `b3LauncherCL`.

use super::cursor::{Cursor, word};
use super::model::{Argument, Capture, Ending, Geometry, Launch, Memory, Origin};
use crate::os::Bytes;
use anyhow::{Context, Result, ensure};

const GROUP_SIZE: u64 = 64;
const MAX_VALUE_BYTES: usize = 16;
/// Far more than any driver takes.
const MAX_ARGUMENTS: u32 = 4096;

/// There is no magic number: a dump opens with a count and the record of argument 0.
pub fn recognises(file: &[u8]) -> bool {
    match word(file, 0) {
        Some(0) => file.len() == 4 || file.len() == 8,
        Some(1..=MAX_ARGUMENTS) => matches!((word(file, 1), word(file, 2)), (Some(0 | 1), Some(0) | None)),
        _ => is_blank(file),
    }
}

fn is_blank(file: &[u8]) -> bool {
    file.len() >= 8 && file[..file.len() - 4].iter().all(|&byte| byte == 0xff)
}

/// `after` is a second dump, taken after the launch. `work_items` overrides the file's count.
pub fn read(file: &Bytes, file_name: &str, after: Option<&Bytes>, work_items: Option<u64>) -> Result<Capture> {
    let (mut launch, trailer) = dump(file)?;
    launch.ending = Ending::Unrecorded;
    if let Some(after) = after {
        add_outputs(&mut launch, after).context("the second dump")?;
    }
    let mut notes = Vec::new();
    let work_items = match work_items.or(trailer) {
        Some(count) => count,
        None => {
            let count = last_count(&launch).context("the dump has no work-item count; give it with --work-items")?;
            notes.push(format!("the dump has no work-item count, so its last argument, {count}, is taken for it"));
            count
        }
    };
    let global = work_items.max(1).checked_next_multiple_of(GROUP_SIZE).context("too many work-items")?;
    launch.geometry = Geometry { outer: vec![global, 1], inner: Some(vec![GROUP_SIZE, 1]), ..Geometry::default() };
    Ok(Capture {
        name: file_name.strip_suffix(".bin").unwrap_or(file_name).to_owned(),
        origin: Origin { source: format!("the Bullet b3LauncherCL dump {file_name}"), ..Origin::default() },
        launches: vec![launch],
        notes,
        ..Capture::default()
    })
}

/// Bullet's kernels take their count last. One that no buffer could match is something else, such as a float.
fn last_count(launch: &Launch) -> Option<u64> {
    let Argument::Value { bytes, .. } = launch.arguments.last()? else { return None };
    let count = u32::from_le_bytes(bytes[..].try_into().ok()?);
    launch.memories.iter().any(|memory| memory.size >= count as usize).then_some(count.into())
}

/// The arguments, and the work-item count if the file has one.
fn dump(file: &Bytes) -> Result<(Launch, Option<u64>)> {
    let mut cursor = Cursor::new(file);
    let count = cursor.u32("the argument count")?;
    cursor.require(
        !is_blank(file),
        "the dump is blank (all 0xFF): since June 2013, Bullet's serializeToFile does not write the arguments; \
         dump them with serializeArguments",
    )?;
    cursor.require(count > 0, "the dump has no arguments: Bullet records them only after enableSerialization(true)")?;
    cursor.require(count <= MAX_ARGUMENTS, format_args!("inconsistent: {} arguments", count as i32))?;

    let mut launch = Launch::default();
    let mut handles = Vec::new();
    for index in 0..count {
        let kind = cursor.u32(&format!("the record of argument {index}"))?;
        cursor.require(kind < 2, format_args!("inconsistent: argument {index} has the unknown kind {kind}"))?;
        let stated = cursor.u32("an argument's index")?;
        cursor.require(stated == index, format_args!("inconsistent: argument {index} is numbered {stated}"))?;
        let size = cursor.u32("an argument's size")? as usize;
        let is_possible = kind == 1 || (1..=MAX_VALUE_BYTES).contains(&size);
        cursor.require(is_possible, format_args!("inconsistent: argument {index} is a value of {size} bytes"))?;
        let record = cursor.bytes(4 + MAX_VALUE_BYTES, &format!("the record of argument {index}"))?;
        let value = &record[4..];
        if kind == 0 {
            launch.arguments.push(Argument::value(&value[..size]));
            continue;
        }
        let contents = Some(cursor.bytes(size, &format!("the buffer of argument {index}"))?);
        if size == 0 {
            launch.arguments.push(Argument::Null);
            continue;
        }
        // A handle has 4 or 8 bytes, and the file does not say which. Equal contents settle it.
        let handle = word(value, 0);
        let is_alias = |&known: &usize| handles[known] == handle && launch.memories[known].before == contents;
        let memory = (0..handles.len()).find(is_alias).unwrap_or(handles.len());
        if memory == handles.len() {
            handles.push(handle);
            launch.memories.push(Memory { size, before: contents, ..Memory::default() });
        }
        launch.arguments.push(Argument::memory(memory));
    }
    if cursor.remaining() == 0 {
        return Ok((launch, None));
    }
    let work_items = cursor.u32("the work-item count")? as i32;
    let surplus = cursor.remaining();
    cursor.require(surplus == 0, format_args!("inconsistent: {} bytes follow the last argument", surplus + 4))?;
    cursor.require(work_items >= 0, format_args!("inconsistent: {work_items} work-items"))?;
    Ok((launch, Some(work_items as u64)))
}

fn add_outputs(launch: &mut Launch, file: &Bytes) -> Result<()> {
    let (after, _) = dump(file)?;
    let sizes = |launch: &Launch| launch.memories.iter().map(|memory| memory.size).collect::<Vec<_>>();
    ensure!(
        after.arguments == launch.arguments && sizes(&after) == sizes(launch),
        "inconsistent: its arguments are not those of the first, so it is of another launch"
    );
    for (memory, after) in launch.memories.iter_mut().zip(after.memories) {
        memory.after = after.before.filter(|after| memory.before.as_ref() != Some(after));
    }
    launch.ending = Ending::Completed;
    Ok(())
}
