//! The rules for the guest, its environment and its volumes.

use std::path::{Component, Path};

use crashfarm_config::settings::{Volume, check_not_blank, is_simple};
use crashfarm_config::yaml::{Cursor, Result, Size};

use crate::scenario::model::Scenario;

const MAX_VOLUMES: usize = 8;
const MAX_NAME_BYTES: usize = 32;
const MAX_SIZE: Size = Size(1 << 40);
const BLOCK: Size = Size::kib(4);

/// What the guest's root holds or may hold. A volume mounted there would hide it.
const ROOT_NAMES: [&str; 19] = [
    "bin", "boot", "dev", "etc", "home", "init", "lib", "lib32", "lib64", "libx32", "opt", "proc",
    "root", "run", "sbin", "sys", "tmp", "usr", "var",
];

pub fn check(scenario: &Scenario, root: &Cursor) -> Result<()> {
    let check_variable = |name: &str, at: Cursor| {
        at.ensure(
            is_simple(name, "_") && !name.starts_with(|c: char| c.is_ascii_digit()),
            "a variable's name is letters, digits and `_`, and does not start with a digit",
        )
    };
    for name in scenario.env.keys() {
        check_variable(name, root.at("env").at(name).key())?;
    }
    for (index, name) in scenario.secrets.iter().enumerate() {
        let at = || root.at("secrets").at(index);
        check_variable(name, at())?;
        at().ensure(
            !scenario.env.contains_key(name),
            "`env` has it too, and `env` is stored; take it out there",
        )?;
    }
    let (guest, at) = (&scenario.guest, root.at("guest"));
    at.at("memory").ensure_within(guest.memory, Size::mib(128), MAX_SIZE)?;
    at.at("user").ensure(
        (guest.user.as_ref())
            .is_none_or(|user| is_simple(user, "_-.") && user.len() <= MAX_NAME_BYTES),
        format_args!("a user's name is at most {MAX_NAME_BYTES} letters, digits, `_`, `-` and `.`"),
    )?;
    for (index, program) in guest.programs.iter().enumerate() {
        check_not_blank(Some(program), &at.at("programs").at(index))?;
    }
    for path in guest.files.keys() {
        check_guest_path(scenario, path, &at.at("files").at(path.display()).key())?;
    }
    Ok(())
}

fn check_guest_path(scenario: &Scenario, path: &Path, at: &Cursor) -> Result<()> {
    at.ensure(path.is_absolute(), "the key is the path in the guest, and starts with `/`")?;
    at.ensure(
        path.components().all(|part| part != Component::ParentDir)
            && !path.to_string_lossy().contains('\0'),
        "a guest path cannot hold `..` or NUL",
    )?;
    let top = path.iter().nth(1).unwrap_or_default().to_string_lossy();
    at.ensure(!top.is_empty(), "use `guest.rootfs` for the whole root")?;
    at.ensure(
        !["dev", "proc", "sys"].contains(&&*top),
        format_args!("/{top} belongs to the guest's kernel"),
    )?;
    at.ensure(
        !scenario.volumes.contains_key(&*top),
        format_args!(
            "the volume at /{top} would hide this; put it elsewhere and copy it in `setup`"
        ),
    )
}

pub fn check_volumes(scenario: &Scenario, at: &Cursor) -> Result<()> {
    let count = scenario.volumes.len();
    at.ensure(count > 0, "a scenario needs a volume; `data: {}` is the default one")?;
    at.ensure(
        count <= MAX_VOLUMES,
        format_args!("at most {MAX_VOLUMES} are possible, the default ones included, not {count}"),
    )?;
    for (name, volume) in &scenario.volumes {
        let at = at.at(name);
        at.key().ensure(
            is_simple(name, "_-") && name.len() <= MAX_NAME_BYTES,
            format_args!(
                "a volume's name is at most {MAX_NAME_BYTES} letters, digits, `_` and `-`"
            ),
        )?;
        at.key().ensure(
            !ROOT_NAMES.contains(&name.as_str()),
            format_args!("the guest has a /{name} of its own; choose another name"),
        )?;
        if let Some(folder) = &volume.copy_of {
            let at = at.at("copy_of");
            at.ensure(scenario.guest.has_host_root(), "needs `guest.rootfs: host`")?;
            let is_plain = folder.components().all(|part| part != Component::ParentDir);
            at.ensure(
                folder.is_absolute() && is_plain && folder.parent().is_some(),
                "must be the whole path of a folder other than /, with no `..`",
            )?;
        }
        check_volume(volume, &at)?;
    }
    Ok(())
}

fn check_volume(volume: &Volume, at: &Cursor) -> Result<()> {
    let Volume { fs, size, sector_size, .. } = *volume;
    let (at_size, min) = (at.at("size"), fs.min_size());
    at_size.ensure(size >= min, format_args!("{fs} needs at least {min}, not {size}"))?;
    at_size.ensure(size <= MAX_SIZE, format_args!("a volume is at most {MAX_SIZE}, not {size}"))?;
    at_size.ensure(size.0 % BLOCK.0 == 0, format_args!("{size} is not a multiple of {BLOCK}"))?;
    let disk = volume.disk_bytes();
    at.at("disk_size").ensure(
        (size.0..=2 * MAX_SIZE.0).contains(&disk) && disk.is_multiple_of(BLOCK.0),
        format_args!("must be a multiple of {BLOCK} from `size` to {}", Size(2 * MAX_SIZE.0)),
    )?;
    at.at("sector_size").ensure(
        sector_size.0.is_power_of_two() && (Size(512)..=Size::kib(64)).contains(&sector_size),
        format_args!("must be a power of two from 512 to 64KiB, not {sector_size}"),
    )?;
    at.at("mount_options").ensure(
        !volume.mount_options.contains(char::is_whitespace),
        "options are joined by commas, without spaces",
    )?;
    at.at("mkfs_options")
        .ensure(shlex::split(&volume.mkfs_options).is_some(), "a quote is not closed")
}
