//! Channels on any number of loops, addressed together or by key.
//!
//! A broadcast is encoded once and sent as [`mail`] to each loop that has members. That loop's [`shard`] then
//! gives each member all of a turn's broadcasts as one slice, so the work is messages plus members, not their product.

mod encoder;
mod log;
mod mail;
mod shard;

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use self::encoder::Encoder;
use self::mail::{MemberAddress, Note, Pace, ShardAddress};
use self::shard::Shard;
use crate::control::{ChannelId, Control, Handle, RemoteControl};
use crate::event_loop::PerLoop;
use crate::pipeline::{Handler, Link, Stream};
use crate::sync::lock;
use crate::{Error, task};

/// A set of channels, each under a key, that any thread can write to. Clones are the same group.
///
/// Give it the members' codecs with [`then`](Self::then). It encodes a message once, and the bytes enter each member's
/// pipeline below its codecs and above handlers such as TLS. All members get the group's messages in one order, and in
/// order with what their own loop writes to them. A member leaves when it closes or its application is replaced.
///
/// There is no order between two groups, or between a group and a [`RemoteHandle`](crate::channel::RemoteHandle).
///
/// A loop gives each member all of a turn's broadcasts as one slice. With 250 members or more on a loop, it waits a few
/// milliseconds while further broadcasts keep coming, since sends are what a group spends its time on. Each of a channel's
/// own writes checks every group that the channel is in.
///
/// ```
/// use eddyline::channel::ChannelGroup;
/// use eddyline::{Pipeline, codec::Lines, testing::TestChannel};
///
/// let room = ChannelGroup::new().then(Lines::new());
/// let guests = room.clone();
/// let ann = TestChannel::new(Pipeline::new().then(Lines::new()).handle(move |name, channel| {
///     guests.join(name.to_owned(), &channel.handle());
/// }));
/// ann.receive("ann\n");
///
/// room.broadcast("hello, all")?;
/// room.find("ann").expect("she has joined").write("hello, Ann")?;
/// assert_eq!(ann.take_output(), b"hello, all\nhello, Ann\n");
/// # Ok::<(), eddyline::channel::GroupError>(())
/// ```
pub struct ChannelGroup<K, L: Link = Stream> {
    directory: Arc<Mutex<Directory<K>>>,
    pace: Arc<Pace>,
    encoder: Encoder<L>,
    max_lag_bytes: u64,
}

/// One channel of a [`ChannelGroup`], for any thread. It reaches the channel even after that has left the group.
///
/// It derefs to [`RemoteControl`], to abort the channel or await its close when another takes over its key.
pub struct Member<L: Link = Stream> {
    address: Arc<MemberAddress>,
    encoder: Encoder<L>,
}

crate::opaque_debug!(ChannelGroup<K, L: Link>);
crate::opaque_debug!(Member<L: Link>);

/// Why a group or a member did not take a message. Nobody was sent any of it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GroupError {
    /// The group's codecs refused it.
    #[error("cannot encode a message for a group: {0}")]
    Unencodable(Error),
    /// The member's channel has closed, or its application was replaced.
    #[error("the channel is closed")]
    Closed,
    /// A loop has fallen 64 MiB behind the senders.
    #[error("too much waits for one of the group's loops; await `writable` between messages")]
    Full,
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Self {
        Self::other(error)
    }
}

impl<K> Default for ChannelGroup<K> {
    fn default() -> Self {
        let directory = Directory {
            keys: HashMap::new(),
            members: HashMap::new(),
            shards: Vec::new(),
            local_shard: PerLoop::default(),
        };
        Self {
            directory: Arc::new(directory.into()),
            pace: Arc::default(),
            encoder: Encoder::raw(),
            max_lag_bytes: 8 << 20,
        }
    }
}

impl<K> ChannelGroup<K> {
    /// An empty group, whose messages are plain bytes.
    pub fn new() -> Self {
        Self::default()
    }
}

/// Settings.
impl<K, L: Link> ChannelGroup<K, L> {
    /// Adds the next codec, in the order of the members' pipelines. Each message is encoded by a fresh clone of it,
    /// which belongs to no channel and so must not call [`Sink::control`](crate::pipeline::Sink::control).
    pub fn then<H: Handler<L> + Clone + Send + Sync>(self, codec: H) -> ChannelGroup<K, H::Above> {
        let Self { directory, pace, encoder, max_lag_bytes } = self;
        ChannelGroup { directory, pace, encoder: encoder.then(codec), max_lag_bytes }
    }

    /// A member that still has more than this of the group's messages unsent when another comes is reset, with
    /// [`Error::Lagging`]. 8 MiB by default.
    pub fn max_lag_bytes(mut self, max: u64) -> Self {
        self.max_lag_bytes = max;
        self
    }
}

/// Membership.
impl<K: Hash + Eq + Clone + 'static, L: Link> ChannelGroup<K, L> {
    /// Adds a channel under `key`, which replaces any key that it had. If another channel had that key, it leaves the
    /// group and is returned. A channel that is closing does not join.
    pub fn join(&self, key: K, channel: &Handle<L>) -> Option<Member<L>> {
        let feeds = channel.feeds()?;
        let mut directory = lock(&self.directory);
        directory.remove_channel(channel.id());
        let former = directory.remove(&key);

        let shard = directory.shard_of_this_loop(&self.pace);
        let weak = Arc::downgrade(&self.directory);
        let (address, feed) = shard.add(channel.control(), self.max_lag_bytes, move |id| {
            if let Some(directory) = weak.upgrade() {
                lock(&directory).remove_closed(id);
            }
        });
        feeds.add(feed);
        directory.keys.insert(key.clone(), channel.id());
        directory.members.insert(channel.id(), (key, address));
        former.map(|address| self.member(address))
    }

    /// Takes out the member under `key`. It still gets what was broadcast before.
    pub fn leave<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Member<L>>
    where
        K: Borrow<Q>,
    {
        lock(&self.directory).remove(key).map(|address| self.member(address))
    }

    /// The member under `key`.
    pub fn find<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Member<L>>
    where
        K: Borrow<Q>,
    {
        let directory = lock(&self.directory);
        Some(self.member(directory.members[directory.keys.get(key)?].1.clone()))
    }

    /// The members' keys, in no order.
    pub fn keys(&self) -> Vec<K> {
        lock(&self.directory).keys.keys().cloned().collect()
    }

    /// How many members there are.
    pub fn len(&self) -> usize {
        lock(&self.directory).members.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Closes every member in good order, after what it has been sent.
    pub fn close_all(&self) {
        lock(&self.directory).members.values().for_each(|(_, address)| address.send(Note::Close));
    }

    fn member(&self, address: Arc<MemberAddress>) -> Member<L> {
        Member { address, encoder: self.encoder.clone() }
    }
}

/// Broadcasting.
impl<K: 'static, L: Link> ChannelGroup<K, L> {
    /// Sends `message` to every member. A producer that may outrun the loops awaits [`writable`](Self::writable).
    pub fn broadcast<'m>(&self, message: impl Into<L::Write<'m>>) -> Result<(), GroupError> {
        self.publish(message.into(), None).map(drop)
    }

    /// Sends `message` to every member but `sender`, which is paused until the group is [`writable`](Self::writable).
    pub fn broadcast_from<'m>(&self, sender: &Control, message: impl Into<L::Write<'m>>) -> Result<(), GroupError> {
        let has_room = self.publish(message.into(), Some(sender.id()))?;
        if !has_room {
            let (group, pause) = (self.clone(), sender.pause());
            task::spawn_background(async move {
                group.writable().await;
                drop(pause);
            });
        }
        Ok(())
    }

    /// Waits while a loop has more than 256 KiB of the group's messages to hand out. Any executor can poll it.
    ///
    /// A few slow members never make it wait. When most are slow, it waits up to 100 ms for them each time, so that a
    /// flood does not empty the group.
    pub async fn writable(&self) {
        loop {
            let drained = self.pace.drained.listen();
            if lock(&self.directory).has_room() {
                return;
            }
            drained.await;
        }
    }

    /// Returns whether there is room for more.
    fn publish(&self, message: L::Write<'_>, except: Option<ChannelId>) -> Result<bool, GroupError> {
        self.encoder.encode(message, |bytes| {
            // One lock around all the shards is what gives every loop the same order.
            let directory = lock(&self.directory);
            if directory.shards.iter().any(|shard| shard.is_full()) {
                return Err(GroupError::Full);
            }
            let except = except.and_then(|id| directory.members.get(&id)).map(|(_, address)| &**address);
            directory.shards.iter().for_each(|shard| shard.broadcast(bytes, except));
            Ok(directory.has_room())
        })
    }
}

impl<K, L: Link> Clone for ChannelGroup<K, L> {
    fn clone(&self) -> Self {
        Self { directory: self.directory.clone(), pace: self.pace.clone(), encoder: self.encoder.clone(), ..*self }
    }
}

impl<L: Link> Member<L> {
    /// Sends `message` to this channel alone, in order with the group's broadcasts.
    pub fn write<'m>(&self, message: impl Into<L::Write<'m>>) -> Result<(), GroupError> {
        if !self.is_open() {
            return Err(GroupError::Closed);
        }
        if self.address.shard.is_full() {
            return Err(GroupError::Full);
        }
        let bytes = self.encoder.encode(message.into(), |bytes| Ok(Bytes::copy_from_slice(bytes)))?;
        self.address.send(Note::Send(bytes));
        Ok(())
    }

    /// Closes the channel in good order, after what it has been sent.
    pub fn close(&self) {
        self.address.send(Note::Close);
    }

    /// Whether the channel took output when its loop last looked.
    pub fn is_open(&self) -> bool {
        self.address.is_open.load(Ordering::Acquire)
    }
}

impl<L: Link> Deref for Member<L> {
    type Target = RemoteControl;

    fn deref(&self) -> &RemoteControl {
        &self.address.control
    }
}

impl<L: Link> Clone for Member<L> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), encoder: self.encoder.clone() }
    }
}

struct Directory<K> {
    keys: HashMap<K, ChannelId>,
    members: HashMap<ChannelId, (K, Arc<MemberAddress>)>,
    shards: Vec<ShardAddress>,
    local_shard: PerLoop<RefCell<Weak<Shard>>>,
}

impl<K> Directory<K> {
    fn shard_of_this_loop(&mut self, pace: &Arc<Pace>) -> Rc<Shard> {
        let local = self.local_shard.get();
        let running = RefCell::borrow(&local).upgrade().filter(|shard| shard.address.is_open());
        running.unwrap_or_else(|| {
            let shard = Shard::start(pace.clone());
            local.replace(Rc::downgrade(&shard));
            self.shards.retain(ShardAddress::is_open);
            self.shards.push(shard.address.clone());
            shard
        })
    }

    fn has_room(&self) -> bool {
        self.shards.iter().all(|shard| shard.has_room())
    }
}

impl<K: Hash + Eq> Directory<K> {
    fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Arc<MemberAddress>>
    where
        K: Borrow<Q>,
    {
        self.remove_channel(*self.keys.get(key)?)
    }

    fn remove_channel(&mut self, channel: ChannelId) -> Option<Arc<MemberAddress>> {
        let (key, address) = self.members.remove(&channel)?;
        self.keys.remove(&key);
        address.send(Note::Leave);
        Some(address)
    }

    /// A channel that has joined again has a new, open address, which the end of its old subscription must not remove.
    fn remove_closed(&mut self, channel: ChannelId) {
        if self.members.get(&channel).is_some_and(|(_, address)| !address.is_open.load(Ordering::Acquire)) {
            self.remove_channel(channel);
        }
    }
}
