//! Files.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::PathBuf;
use std::rc::Rc;

use eddyline::Bytes;
use eddyline::driver::Backend;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::fs::{self, Change, ChangeKind, File, Watcher};

use crate::support::*;

fn in_directory<F: Future<Output = ()> + 'static>(backend: Backend, test: impl FnOnce(PathBuf) -> F + 'static) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_owned();
    block_on(backend, async { test(path).await });
}

/// Skips changes of other kinds. Every change must concern `path`.
async fn expect(watcher: &mut Watcher, path: &PathBuf, kind: ChangeKind) {
    loop {
        let change = watcher.next().await.unwrap();
        assert_eq!(&change.path, path);
        if change.kind == kind {
            return;
        }
    }
}

on_both_drivers! {
    fn reads_are_whole_except_at_the_end_of_the_file(backend) {
        in_directory(backend, async |directory| {
            let (file, bytes) = (File::create(directory.join("data")).await.unwrap(), pattern(3 << 20));
            file.write_at(0, bytes.clone()).await.unwrap();
            for offset in [0, 1, 4096, bytes.len() - 5, bytes.len(), bytes.len() + 9] {
                for len in [0, 1, 4096, 256 << 10, (256 << 10) + 1, usize::MAX] {
                    let rest = bytes.get(offset..).unwrap_or_default();
                    assert!(file.read_at(offset as u64, len).await.unwrap() == rest[..len.min(rest.len())]);
                }
            }
            assert_eq!(file.read_at(u64::MAX, 1).await.unwrap_err().kind(), ErrorKind::InvalidInput);
            assert_eq!(file.write_at(u64::MAX, "x").await.unwrap_err().kind(), ErrorKind::InvalidInput);
        });
    }

    fn many_reads_of_a_file_that_left_the_cache_run_side_by_side(backend) {
        in_directory(backend, async |directory| {
            let (file, bytes) = (File::create(directory.join("data")).await.unwrap(), pattern(2 << 20));
            file.append(bytes.clone()).await.unwrap();
            file.sync().await.unwrap();
            rustix::fs::fadvise(file.as_std(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
            let reads: Vec<_> = (0..300).rev().map(|index| (index * 6000, file.read_at(index as u64 * 6000, 5000))).collect();
            for (offset, read) in reads {
                assert!(read.await.unwrap() == bytes[offset..][..5000]);
            }
        });
    }

    fn writes_that_nobody_awaits_keep_their_order_and_are_seen_by_later_calls(backend) {
        in_directory(backend, async |directory| {
            std::fs::write(directory.join("log"), "old\n").unwrap();
            let file = File::open_to_append(directory.join("log")).await.unwrap();
            let lines: Vec<_> = (0..200).map(|number| format!("{number}\n")).collect();
            lines.iter().for_each(|line| drop(file.append(line.clone())));
            drop(file.write_at(0, "new"));
            let (read, stat, expected) = (file.read_at(0, 4096), file.stat(), format!("new\n{}", lines.concat()));
            assert_eq!(read.await.unwrap(), expected.as_bytes());
            assert_eq!(stat.await.unwrap().len(), expected.len() as u64);
        });
    }

    fn writes_finish_even_if_the_main_future_ends_first(backend) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let opened = path.clone();
        block_on(backend, async {
            let file = File::create(opened).await.unwrap();
            (0..50).for_each(|_| drop(file.append("ab")));
        });
        assert_eq!(std::fs::read_to_string(path).unwrap(), "ab".repeat(50));
    }

    fn writes_are_refused_past_the_limit_and_taken_again_below_it(backend) {
        in_directory(backend, async |directory| {
            let (file, block) = (File::create(directory.join("data")).await.unwrap(), Bytes::from(vec![7; 1 << 20]));
            let accepted: Vec<_> = (0..64).map(|_| file.write_at(0, block.clone())).collect();
            assert_eq!(file.write_at(0, "x").await.unwrap_err().kind(), ErrorKind::WouldBlock);
            for write in accepted {
                write.await.unwrap();
            }
            file.write_at(0, "x").await.unwrap();
        });
    }

    fn files_are_listed_renamed_and_removed(backend) {
        in_directory(backend, async |directory| {
            fs::create_directory(directory.join("b/inner")).await.unwrap();
            fs::write(directory.join("z"), "contents").await.unwrap();
            fs::rename(directory.join("z"), directory.join("a")).await.unwrap();
            assert_eq!(fs::read(directory.join("a")).await.unwrap(), b"contents");
            assert_eq!(fs::stat(directory.join("a")).await.unwrap().len(), 8);
            let entries = fs::list(&directory).await.unwrap();
            let entries: Vec<_> = entries.iter().map(|entry| (entry.name.to_str().unwrap(), entry.kind.is_dir())).collect();
            assert_eq!(entries, [("a", false), ("b", true)]);
            assert_eq!(fs::remove(directory.join("b")).await.unwrap_err().kind(), ErrorKind::DirectoryNotEmpty);
            for name in ["a", "b/inner", "b"] {
                fs::remove(directory.join(name)).await.unwrap();
            }
            assert_eq!(fs::list(&directory).await.unwrap(), []);
        });
    }

    fn errors_name_the_path_and_keep_their_kind(backend) {
        in_directory(backend, async |directory| {
            let path = directory.join("notes");
            let missing = File::open(&path).await.unwrap_err();
            assert_eq!(missing.kind(), ErrorKind::NotFound);
            fs::write(&path, "").await.unwrap();
            let read_only = File::open(&path).await.unwrap().append("x").await.unwrap_err();
            for (error, action) in [(missing, "open"), (read_only, "write")] {
                let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
                assert!(cause.is_some_and(|cause| cause.raw_os_error().is_some()), "{error:?}");
                assert!(error.to_string().starts_with(&format!("cannot {action} {}: ", path.display())), "{error}");
            }
            assert_eq!(File::open(&directory).await.unwrap().read_at(0, 1).await.unwrap_err().kind(), ErrorKind::IsADirectory);
        });
    }

    fn a_pipe_ignores_offsets_and_waits_for_its_other_end_even_if_non_blocking(backend) {
        in_directory(backend, async |directory| {
            let (path, bytes) = (directory.join("pipe"), pattern(1 << 20));
            rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
            for flags in [0, libc::O_NONBLOCK] {
                let open = || File::open_with(&path, std::fs::File::options().read(true).write(true).custom_flags(flags));
                let (writer, reader) = (open().await.unwrap(), open().await.unwrap());
                let read = reader.read_at(9, bytes.len() + 3);
                writer.append(bytes.clone()).await.unwrap();
                writer.write_at(5, "end").await.unwrap();
                writer.sync().await.unwrap();
                assert!(read.await.unwrap() == [&bytes[..], b"end"].concat());
            }
        });
    }

    fn devices_and_the_files_of_proc_can_be_appended_to(backend) {
        block_on(backend, async {
            let append = async |path, bytes: String| File::open_to_append(path).await.unwrap().append(bytes).await;
            append("/dev/null", "x".into()).await.unwrap();
            assert_eq!(append("/dev/full", "x".into()).await.unwrap_err().kind(), ErrorKind::StorageFull);
            let setting = "/proc/self/oom_score_adj";
            append(setting, std::fs::read_to_string(setting).unwrap()).await.unwrap();
        });
    }

    fn callbacks_keep_the_loop_alive_until_they_have_run(backend) {
        let (directory, read) = (tempfile::tempdir().unwrap(), Rc::new(RefCell::new(Vec::new())));
        let (event_loop, result) = (event_loop(backend), read.clone());
        event_loop.enter(|| {
            File::create(directory.path().join("data")).then(|file| {
                let file = file.unwrap();
                file.append("called back").then(Result::unwrap);
                file.read_at(7, 100).then(move |bytes| *result.borrow_mut() = bytes.unwrap());
            });
        });
        event_loop.run().unwrap();
        assert_eq!(*read.borrow(), b"back");
    }

    fn a_directory_reports_its_entries_coming_changing_and_going(backend) {
        in_directory(backend, async |directory| {
            let (changes, received) = async_channel::unbounded();
            fs::watch(&directory).await.unwrap().on_change(move |change| _ = changes.try_send(change));
            let path = directory.join("entry");
            std::fs::write(&path, "x").unwrap();
            std::fs::remove_file(&path).unwrap();
            for kind in [ChangeKind::Created, ChangeKind::Modified, ChangeKind::Removed] {
                assert_eq!(received.recv().await.unwrap(), Change { path: path.clone(), kind });
            }
        });
    }

    fn a_file_is_watched_before_it_exists_and_after_an_editor_replaces_it(backend) {
        in_directory(backend, async |directory| {
            let (path, draft) = (directory.join("settings"), directory.join("settings.draft"));
            let mut watcher = fs::watch(&path).await.unwrap();
            for _ in 0..2 {
                std::fs::write(&draft, "saved").unwrap();
                std::fs::rename(&draft, &path).unwrap();
                expect(&mut watcher, &path, ChangeKind::Created).await;
            }
            std::fs::write(&path, "edited in place").unwrap();
            expect(&mut watcher, &path, ChangeKind::Modified).await;
        });
    }

    fn a_link_reports_changes_to_the_file_behind_it(backend) {
        in_directory(backend, async |directory| {
            let (link, target) = (directory.join("link"), directory.join("elsewhere/target"));
            fs::create_directory(target.parent().unwrap()).await.unwrap();
            std::fs::write(&target, "old").unwrap();
            symlink(&target, &link).unwrap();
            let mut watcher = fs::watch(&link).await.unwrap();
            std::fs::write(&target, "new").unwrap();
            expect(&mut watcher, &link, ChangeKind::Modified).await;
        });
    }

    fn a_file_is_followed_through_every_update_of_a_config_map(backend) {
        in_directory(backend, async |directory| {
            let publish = |version: u32| {
                std::fs::create_dir(directory.join(format!("..{version}"))).unwrap();
                std::fs::write(directory.join(format!("..{version}/settings")), version.to_string()).unwrap();
                symlink(format!("..{version}"), directory.join("..data_tmp")).unwrap();
                std::fs::rename(directory.join("..data_tmp"), directory.join("..data")).unwrap();
                _ = std::fs::remove_dir_all(directory.join(format!("..{}", version - 1)));
            };
            let path = directory.join("settings");
            publish(1);
            symlink("..data/settings", &path).unwrap();
            let mut watcher = fs::watch(&path).await.unwrap();
            for version in 2..6 {
                publish(version);
                assert_eq!(watcher.next().await.unwrap(), Change { path: path.clone(), kind: ChangeKind::Created });
            }
            std::fs::write(&path, "edited in place").unwrap();
            assert_eq!(watcher.next().await.unwrap().kind, ChangeKind::Modified);
        });
    }

    fn a_file_is_followed_when_a_directory_above_it_goes_and_comes_back(backend) {
        in_directory(backend, async |directory| {
            let path = directory.join("a/b/settings");
            let make = || std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, "x")).unwrap();
            assert_eq!(fs::watch(&path).await.unwrap_err().kind(), ErrorKind::NotFound);
            make();
            let mut watcher = fs::watch(&path).await.unwrap();
            for is_renamed in [true, false] {
                let top = directory.join("a");
                if is_renamed { std::fs::rename(top, directory.join("old")) } else { std::fs::remove_dir_all(top) }.unwrap();
                expect(&mut watcher, &path, ChangeKind::Removed).await;
                std::fs::write(directory.join("old/b/settings"), "of no interest").unwrap();
                make();
                assert_eq!(watcher.next().await.unwrap().kind, ChangeKind::Created);
                std::fs::write(&path, "edited in place").unwrap();
                expect(&mut watcher, &path, ChangeKind::Modified).await;
            }
        });
    }

    fn a_directory_is_followed_when_its_link_is_turned_even_through_a_cycle(backend) {
        in_directory(backend, async |directory| {
            let current = directory.join("current");
            let turn = |to: &str| symlink(to, directory.join("next")).and_then(|()| std::fs::rename(directory.join("next"), &current)).unwrap();
            ["one", "two"].iter().for_each(|name| std::fs::create_dir(directory.join(name)).unwrap());
            turn("one");
            let mut watcher = fs::watch(&current).await.unwrap();
            for (to, kind) in [("current", ChangeKind::Removed), ("one/../two", ChangeKind::Created)] {
                turn(to);
                assert_eq!(watcher.next().await.unwrap(), Change { path: current.clone(), kind });
            }
            ["one/stale", "two/fresh"].iter().for_each(|name| std::fs::write(directory.join(name), "").unwrap());
            assert_eq!(watcher.next().await.unwrap(), Change { path: current.join("fresh"), kind: ChangeKind::Created });
        });
    }
}

#[test]
fn files_work_on_a_simulated_loop() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("data");
    let test = async {
        let file = File::create(path).await?;
        file.append("simulated").await?;
        file.read_at(0, 100).await
    };
    let event_loop = eddyline::testing::simulated_loop(&Network::new(0, Faults::default()));
    assert_eq!(event_loop.block_on(test).unwrap().unwrap(), b"simulated");
}
