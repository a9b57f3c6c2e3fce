//! Makes sure that the guest knows root and the users who run its commands.
//!
//! An account that the rootfs has is kept. A new one takes the first free id from 1000. A user
//! who is given as a number needs none.

use anyhow::{Context, Result, ensure};

use super::basics::{append_line, read_text};
use crate::tree::{Node, Tree};

pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";
const FIRST_ID: u32 = 1000;
const NOBODY_ID: u32 = 65534;

pub fn add(tree: &mut Tree, users: &[String]) -> Result<()> {
    let names = users.iter().map(String::as_str).filter(|user| user.parse::<u32>().is_err());
    for name in ["root"].into_iter().chain(names) {
        ensure!(
            name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && name
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter)),
            "{name:?} is not a user name; use letters, digits, _ and -",
        );
        let gid = match record(&read_text(tree, PASSWD)?, 0, name) {
            Some(fields) => fields
                .get(3)
                .and_then(|gid| gid.parse().ok())
                .with_context(|| format!("the guest's {PASSWD} gives {name} no group id"))?,
            None => add_account(tree, name)?,
        };
        if record(&read_text(tree, GROUP)?, 2, &gid.to_string()).is_none() {
            append_line(tree, GROUP, &format!("{name}:x:{gid}:"))?;
        }
    }
    Ok(())
}

/// The user's id and group id, given the text of /etc/passwd. `None` for a name that it lacks.
pub fn ids(passwd: &str, user: &str) -> Option<(u32, u32)> {
    match record(passwd, 0, user).or_else(|| record(passwd, 2, user)) {
        Some(fields) => fields.get(2)?.parse().ok().zip(fields.get(3)?.parse().ok()),
        None => user.parse().ok().map(|id| (id, id)),
    }
}

/// Returns the id, which is that of the user's group too.
fn add_account(tree: &mut Tree, name: &str) -> Result<u32> {
    let (passwd, group) = (read_text(tree, PASSWD)?, read_text(tree, GROUP)?);
    let is_free =
        |id: &u32| [&passwd, &group].iter().all(|text| record(text, 2, &id.to_string()).is_none());
    let id = match name {
        "root" => 0,
        "nobody" if is_free(&NOBODY_ID) => NOBODY_ID,
        _ => (FIRST_ID..NOBODY_ID).find(is_free).context("the guest has no free user id")?,
    };
    let home = if id == 0 { "/root".to_owned() } else { format!("/home/{name}") };
    append_line(tree, PASSWD, &format!("{name}:x:{id}:{id}::{home}:/bin/sh"))?;
    tree.put(&home, Node::folder())?;
    if let Some(folder) = tree.get_mut(&home) {
        (folder.uid, folder.gid) = (id, id);
    }
    Ok(id)
}

/// The fields of the first line whose field `index` is `value`.
fn record<'a>(text: &'a str, index: usize, value: &str) -> Option<Vec<&'a str>> {
    let mut records = text.lines().map(|line| line.split(':').collect::<Vec<_>>());
    records.find(|fields| fields.get(index) == Some(&value))
}
