//! A tiny key-value store: `store write FILE` saves ten pairs, and `store dump FILE` prints them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Replaces the file, so that a crash leaves either the old text or the new.
fn save(path: &Path, text: &str) -> io::Result<()> {
    let next = path.with_extension("next");
    let mut file = File::create(&next)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&next, path)?;
    Ok(())
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let path = Path::new(&arguments[2]);
    let mut text = fs::read_to_string(path)?;
    if arguments[1] == "dump" {
        print!("{text}");
        return Ok(());
    }
    for number in 1..=10 {
        let pair = format!("key{number} value{number}\n");
        print!("@try {pair}");
        text += &pair;
        save(path, &text)?;
        println!("@ack");
    }
    Ok(())
}
