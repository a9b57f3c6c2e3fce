//! Where a finding's scenario came from, and whether this user made the finding on this host.
//!
//! A finding may be anyone's, so neither its commands nor the host paths in it are trusted. One's own
//! has a seal, which only the key in the cache can make.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use crashfarm_image::Cache;
use serde::{Deserialize, Serialize};

const KEY_FILE: &str = ".crashfarm-key";

/// What `crashfarm run` was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// The folder that it was run in.
    pub dir: PathBuf,
    pub scenarios: Vec<String>,
    pub sets: Vec<String>,
}

/// The seal of some content.
pub fn seal(cache: &Cache, content: &impl Serialize) -> Result<String> {
    let path = cache.dir().join(KEY_FILE);
    let make = || -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(cache.dir())?;
        io::copy(&mut File::open("/dev/urandom")?.take(blake3::KEY_LEN as u64), &mut new)?;
        new.as_file().sync_all()?;
        // Another process may have been quicker, and its key is as good.
        _ = new.persist_noclobber(&path);
        Ok(())
    };
    let key = fs::read(&path).or_else(|_| make().and_then(|()| fs::read(&path)));
    let key = key.ok().and_then(|it| <[u8; blake3::KEY_LEN]>::try_from(it).ok());
    let key = key.with_context(|| format!("cannot use {}; remove it", path.display()))?;
    let content = crashfarm_config::secrets::mask_json(serde_json::to_value(content)?);
    Ok(blake3::keyed_hash(&key, content.to_string().as_bytes()).to_string())
}
