use drivers::{PATH, Result};

fn main() -> Result<()> {
    let mut queue = queue_file::QueueFile::open(PATH)?;
    for line in std::io::stdin().lines() {
        let answer = match line?.strip_prefix("push ") {
            Some(message) => queue.add(message.as_bytes()).map(|()| "ok".into())?,
            None => {
                let first = queue.peek()?;
                queue.remove()?;
                first.unwrap_or("nil".into())
            }
        };
        println!("{}", answer.escape_ascii());
    }
    Ok(())
}
