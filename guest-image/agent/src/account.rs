//! The users that commands run as.

use std::fs;

use anyhow::{Context, Result};

pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

impl Account {
    /// Finds a name or a number in the machine's /etc/passwd. A number need not be there.
    pub fn find(user: &str) -> Result<Account> {
        Account::among(&fs::read_to_string("/etc/passwd").unwrap_or_default(), user)
            .with_context(|| format!("the guest has no user {user}"))
    }

    fn among(passwd: &str, user: &str) -> Option<Account> {
        let accounts = || passwd.lines().filter_map(Account::parse);
        accounts().find(|account| account.name == user).or_else(|| {
            let uid = user.parse().ok()?;
            let unlisted = Account { name: user.to_owned(), uid, gid: uid, home: "/".to_owned() };
            accounts().find(|account| account.uid == uid).or(Some(unlisted))
        })
    }

    fn parse(line: &str) -> Option<Account> {
        let [name, _, uid, gid, _, home, ..] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
        Some(Account { name: name.to_owned(), uid, gid, home: home.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_name_or_a_number() {
        let ids = |user| Account::among("ann:x:7:8::/a:/bin/sh\n", user).map(|it| (it.uid, it.gid));
        assert_eq!(
            ["ann", "7", "9", "bo"].map(ids),
            [Some((7, 8)), Some((7, 8)), Some((9, 9)), None]
        );
    }
}
