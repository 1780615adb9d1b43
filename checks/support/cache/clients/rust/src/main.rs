//! The redis crate against the cache at the URL given as the argument.

use std::collections::HashMap;

use redis::{Commands, RedisResult, Script};

fn main() -> RedisResult<()> {
    let client = redis::Client::open(std::env::args().nth(1).expect("a URL"))?;
    let (mut connection, mut listener) = (client.get_connection()?, client.get_connection()?);

    let mut transaction = redis::pipe();
    transaction.atomic().flushdb().ignore().hset("h", "f", 1).ignore().hgetall("h").zincr("z", "m", 1.5);
    let replies: (HashMap<String, i32>, f64) = transaction.query(&mut connection)?;
    assert_eq!(replies, (HashMap::from([("f".to_owned(), 1)]), 1.5));

    let script = Script::new("return redis.call('incrby', KEYS[1], ARGV[1])");
    assert_eq!(script.key("n").arg(3).invoke::<i32>(&mut connection)?, 3);

    let mut subscriber = listener.as_pubsub();
    subscriber.subscribe("news")?;
    assert_eq!(connection.publish::<_, _, i32>("news", "hello")?, 1);
    assert_eq!(subscriber.get_message()?.get_payload::<String>()?, "hello");
    Ok(())
}
