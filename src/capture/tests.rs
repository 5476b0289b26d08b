//! The readers against the samples' field lists, and against damaged copies of the samples.
//!
//! `KERNCASE_FUZZ_ROUNDS` and `KERNCASE_FUZZ_SEED` make the damage longer or different.

use super::import::{self, Imported};
use super::model::{Argument, Capture, Ending, Launch};
use super::search::{self, BulletOptions, Format};
use super::{Project, apex, bullet, intercept, piglit};
use crate::os::Bytes;
use anyhow::Result;
use fastrand::Rng;
use serde_json::Value;
use std::path::{Path, PathBuf};

fn samples(format: Format) -> Vec<PathBuf> {
    let mut found = search::find(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures"));
    search::pair_dumps(&mut found, &BulletOptions::default()).unwrap();
    let paths: Vec<_> = found.into_iter().filter(|found| *found.format.as_ref().unwrap() == format).collect();
    assert!(paths.len() >= 3);
    paths.into_iter().map(|found| found.path).collect()
}

/// A sample's launch, and the list of its fields.
fn described(path: &Path, format: Format) -> (Result<Launch>, Value) {
    let launch = search::read(path, format, &BulletOptions::default()).map(|mut capture| capture.launches.remove(0));
    (launch, serde_json::from_slice(&std::fs::read(path.with_file_name("expected.json")).unwrap()).unwrap())
}

fn payload(field: &Value) -> Option<Vec<u8>> {
    field["hex"].as_str().map(|digits| hex::decode(digits).unwrap())
}

/// The value, or the contents before and after.
fn contents(launch: &Launch, argument: &Argument) -> [Option<Vec<u8>>; 3] {
    match (argument, argument.memories().next()) {
        (Argument::Value { bytes, .. }, _) => [Some(bytes.clone()), None, None],
        (_, Some(memory)) => {
            let memory = &launch.memories[memory];
            [None, memory.before.as_deref().map(<[u8]>::to_vec), memory.after.as_deref().map(<[u8]>::to_vec)]
        }
        _ => [None, None, None],
    }
}

#[test]
fn apex_samples_read_as_listed() {
    for path in samples(Format::Apex) {
        let (launch, listed) = described(&path, Format::Apex);
        let launch = launch.unwrap();
        let fields = |item: &Value| ["value", "input", "output"].map(|key| payload(&item[key]));
        let hidden = listed["not_in_file"]["hidden_params"].as_array().unwrap().len();
        let read: Vec<_> = launch.arguments[hidden..].iter().map(|argument| contents(&launch, argument)).collect();
        assert_eq!(read, listed["params"].as_array().unwrap().iter().map(fields).collect::<Vec<_>>(), "{path:?}");
        let objects = listed["objects"].as_array().unwrap().iter().filter(|object| object["size"] != 0);
        let read: Vec<_> = launch.globals.iter().map(|(_, bound)| contents(&launch, bound)).collect();
        assert_eq!(read, objects.map(fields).collect::<Vec<_>>(), "{path:?}");
        assert!(launch.entry.iter().any(|entry| listed["not_in_file"]["entry"] == **entry), "{path:?}");
        assert_eq!(launch.ending == Ending::Completed, listed["error_code"].is_null(), "{path:?}");
    }
}

#[test]
fn bullet_samples_read_as_listed() {
    for path in samples(Format::Bullet) {
        let (launch, listed) = described(&path, Format::Bullet);
        if listed["valid"] == false {
            assert!(launch.unwrap_err().to_string().contains("serializeToFile does not write the arguments"));
            continue;
        }
        let launch = launch.unwrap();
        assert_eq!(listed["not_in_file"]["global_size"], Value::from(launch.geometry.outer.clone()));
        assert_eq!(launch.arguments.len(), listed["args"].as_array().unwrap().len());
        for (argument, item) in launch.arguments.iter().zip(listed["args"].as_array().unwrap()) {
            assert_eq!(contents(&launch, argument)[..2], [payload(&item["value"]), payload(&item["input"])]);
        }
    }
}

#[test]
fn every_cut_of_a_binary_capture_is_refused_with_an_offset() {
    let check = |path: &Path, whole_at: &[usize], read: &dyn Fn(&Bytes) -> Result<Capture>| {
        let file = Bytes::open(path).unwrap();
        for length in (0..file.len()).filter(|length| !whole_at.contains(&(file.len() - length))) {
            let error = read(&file.slice(0, length).unwrap()).unwrap_err().to_string();
            assert!(error.starts_with("offset "), "{path:?} cut to {length}: {error}");
        }
    };
    samples(Format::Apex).iter().for_each(|path| check(path, &[], &|file| apex::read(file, "cut")));
    // Without its trailer, a dump is still one.
    samples(Format::Bullet).iter().for_each(|path| check(path, &[4], &|file| bullet::read(file, "cut", None, None)));
}

fn damage(original: &[u8], random: &mut Rng) -> Bytes {
    const NUMBERS: [u32; 12] = [0, 1, 2, 3, 4, 5, 8, 16, 255, 1 << 16, i32::MAX as u32, u32::MAX];
    const WORDS: [&str; 12] =
        ["0", "-1", "3", " ", "\n", "\\\n", "[test]\n", " NULL ", " repeat ", "!*/", "é", "18446744073709551615"];
    let mut file = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=file.len());
        let (start, new, replaced): (usize, Vec<u8>, usize) = match random.u8(..8) {
            0 => (at, Vec::new(), random.usize(..40)),
            1 => (at, Vec::new(), file.len()),
            2 | 3 => (at, vec![random.u8(..)], 1),
            4 | 5 => (at, random.choice(WORDS).unwrap().into(), random.usize(..3)),
            _ => (at & !3, random.choice(NUMBERS).unwrap().to_le_bytes().into(), 4),
        };
        file.splice(start..file.len().min(start + replaced), new);
    }
    file.into()
}

/// Whatever a reader accepts must convert to a valid manifest or be refused there, leaving nothing behind.
fn fuzz(format: Format, read: impl Fn(&Path, &mut Rng) -> Result<Capture>) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let mut random = Rng::with_seed(setting("KERNCASE_FUZZ_SEED", 1));
    let paths = samples(format);
    let (mut converted, mut refused) = (0, 0);
    for _ in 0..setting("KERNCASE_FUZZ_ROUNDS", 1500) {
        let path = random.choice(&paths).unwrap();
        match read(path, &mut random).and_then(|capture| convert(capture, path)) {
            Ok(()) => converted += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(converted > 20 && refused > 20, "{converted} were converted and {refused} refused");
}

fn convert(capture: Capture, path: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().join("project");
    let added =
        import::add(capture, &search::folder_of(path)?, Path::new(""), &mut Project::open(&root)?, &Default::default());
    let written: Vec<_> = folder.path().read_dir()?.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(written, Vec::from_iter(matches!(added, Ok(Imported::Added(_))).then_some(root)));
    added.map(drop)
}

#[test]
fn damaged_apex_files_never_panic() {
    fuzz(Format::Apex, |path, random| {
        let mut file = damage(&Bytes::open(path)?, random).to_vec();
        // Or the stated size would stop nearly all of them.
        let length = (file.len() as u32).to_le_bytes();
        file.iter_mut().skip(4).zip(length).for_each(|(byte, stated)| *byte = stated);
        apex::read(&file.into(), "damaged")
    });
}

#[test]
fn damaged_bullet_dumps_never_panic() {
    fuzz(Format::Bullet, |path, random| {
        let file = Bytes::open(path)?;
        let after = random.bool().then(|| damage(&file, random));
        bullet::read(&damage(&file, random), "damaged", after.as_ref(), None)
    });
}

#[test]
fn damaged_intercept_folders_never_panic() {
    fuzz(Format::Intercept, |path, random| {
        let mut files = intercept::load(path)?;
        let name = files.keys().nth(random.usize(..files.len())).unwrap().clone();
        let original = files.remove(&name).unwrap();
        match random.u8(..8) {
            0 => None,
            1 => files.insert(String::from_utf8_lossy(&damage(name.as_bytes(), random)).into_owned(), original),
            _ => files.insert(name, damage(&original, random)),
        };
        intercept::read(&files)
    });
}

#[test]
fn damaged_piglit_tests_never_panic() {
    fuzz(Format::Piglit, |path, random| {
        let name = path.file_name().unwrap().to_string_lossy();
        piglit::read(&damage(&Bytes::open(path)?, random), &name, &|name| Ok(Bytes::open(&path.with_file_name(name))?))
    });
}
