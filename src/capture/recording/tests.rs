use super::*;

fn stored_recording(api: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/record/format-1").join(api)
}

fn cuda_launch(file: &str) -> Launch {
    read(&stored_recording("cuda").join(file)).unwrap().launches.remove(0)
}

#[test]
fn a_pointer_in_a_struct_keeps_its_alias_and_offset() {
    let launch = cuda_launch("000001-gather.launch");
    let Argument::Value { pointers, .. } = &launch.arguments[0] else { panic!("{:?}", launch.arguments) };
    assert_eq!(pointers.iter().map(|(at, to)| (*at, to.memory, to.offset)).collect::<Vec<_>>(), [(8, 0, 1024)]);
    assert_eq!(launch.arguments[1], Argument::memory(0));
}

#[test]
fn an_end_pointer_stays_with_its_start() {
    let launch = cuda_launch("000002-total.launch");
    let [Argument::Pointer(first), Argument::Pointer(last), Argument::Pointer(out)] = launch.arguments[..] else {
        panic!("{:?}", launch.arguments)
    };
    assert_eq!((last.memory, last.offset - first.offset), (first.memory, 1024));
    assert_ne!(out.memory, first.memory);
}

#[test]
fn a_number_that_equals_a_texture_handle_stays_a_number() {
    let launch = cuda_launch("000004-sample.launch");
    assert!(matches!(
        launch.arguments[..3],
        [Argument::Texture { .. }, Argument::Texture { .. }, Argument::Surface { .. }]
    ));
    assert!(matches!(&launch.arguments[3], Argument::Value { bytes, .. } if *bytes == 1_i64.to_le_bytes()));
}

#[test]
fn only_variables_that_matter_are_kept() {
    let names = |file| cuda_launch(file).globals.into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(names("000003-weigh.launch"), ["weights", "calls", "managed_total"]);
    assert!(names("000005-reverse.launch").is_empty());
}

#[test]
fn stored_launches_encode_to_the_same_bytes_and_no_part_of_one_is_accepted() {
    for path in ["opencl", "cuda"].iter().flat_map(|api| launches(&stored_recording(api)).unwrap()) {
        let bytes = fs::read(&path).unwrap();
        assert_eq!(stored::Launch::decode(&bytes).unwrap().encode(), bytes, "{path:?}");
        assert!((0..bytes.len()).all(|len| stored::Launch::decode(&bytes[..len]).is_err()), "{path:?}");
    }
}

#[test]
fn mutated_launches_with_a_right_checksum_never_panic() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(6);
    let (mut accepted, mut refused) = (0, 0);
    for recording in ["opencl", "cuda"].map(stored_recording) {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(recording.join(folder::DATA), folder.path().join(folder::DATA)).unwrap();
        let mutant = folder.path().join("mutant.launch");
        for original in launch_files(&recording).unwrap().iter().map(|path| fs::read(path).unwrap()) {
            for _ in 0..rounds {
                let mut bytes = original[..original.len() - 8].to_vec();
                for _ in 0..random.usize(1..4) {
                    let at = random.usize(..bytes.len());
                    bytes[at] = [0, 1, 2, 255, random.u8(..)][random.usize(..5)];
                }
                bytes.extend(checksum(&bytes).to_le_bytes());
                fs::write(&mutant, bytes).unwrap();
                *(if read(&mutant).is_ok() { &mut accepted } else { &mut refused }) += 1;
            }
        }
    }
    assert!(accepted > 0 && refused > 0);
}
