//! HyperLogLog: an estimate of how many different elements were added, kept in a string of at most 12 KiB.
//!
//! The string's bytes are those that Redis would hold, so a sketch can be moved with `GET` and `SET`.

mod dense;
mod estimate;
mod sketch;
mod sparse;

use self::sketch::{Registers, Sketch};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Edit, Slot};
use crate::table::{Command, Flags, GROW, Keys, READ};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("pfadd", -2, GROW, Keys::ONE, pfadd).fast(),
    Command::new("pfcount", -2, READ, Keys::ALL, pfcount).with(Flags::MAY_REPLICATE),
    Command::new("pfdebug", 3, GROW, Keys::range(2, 2, 1), pfdebug).with(Flags::ADMIN),
    Command::new("pfmerge", -2, GROW, Keys::ALL, pfmerge),
];

/// The low bits of an element's hash choose one of this many registers.
const REGISTERS: usize = 1 << INDEX_BITS;
const INDEX_BITS: u32 = 14;
const CORRUPT: Error = Error::fixed("INVALIDOBJ Corrupted HLL object detected");

/// Opens a sketch for writing. A missing key gets an empty one.
#[inline]
fn open(mut slot: Slot<'_>) -> Result<Edit<'_, Vec<u8>>> {
    match slot.string()? {
        Some(bytes) => _ = Sketch::read(bytes)?,
        None => slot.set_string(&sketch::EMPTY, None),
    }
    slot.bytes_mut(0)?;
    Ok(slot.edit()?.expect("the key exists"))
}

fn pfadd(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let max_sparse_bytes = call.keyspace.settings.hll_sparse_bytes;
    let key = call.key(args, 1);
    let slot = call.keyspace.slot(key);
    // Once a sketch is dense, most elements raise no register.
    if let Some(sketch) = slot.string()?.map(Sketch::read).transpose()?.filter(|sketch| sketch.is_dense())
        && args[2..]
            .iter()
            .map(|element| estimate::observe(element))
            .all(|(index, rank)| dense::get(sketch.body(), index) >= rank)
    {
        call.reply.count(0);
        return Ok(());
    }
    let mut has_changed = !slot.exists();
    let mut edit = open(slot)?;
    let bytes = &mut *edit;
    // Damage to a sparse sketch may show only at a later element, and a command that fails must change nothing.
    let original = (args.len() > 3 && !Sketch::read(bytes)?.is_dense()).then(|| bytes.clone());
    let outcome = args[2..].iter().try_for_each(|element| {
        let (index, rank) = estimate::observe(element);
        sketch::raise(bytes, index, rank, max_sparse_bytes).map(|was_raised| has_changed |= was_raised)
    });
    if let (Err(_), Some(original)) = (&outcome, original) {
        *bytes = original;
    } else if has_changed {
        sketch::forget_count(bytes);
        edit.changed("pfadd");
    }
    call.reply.count(has_changed.into());
    outcome
}

fn pfcount(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let count = if args.len() == 2 { count_one(call, args)? } else { union(call, &args[1..])?.0.count() };
    call.reply.integer(count as i64);
    Ok(())
}

/// The count is cached in the sketch's header. That changes no register, so only the effect log is told.
fn count_one(call: &mut Call<'_>, args: Args<'_>) -> Result<u64> {
    let key = call.key(args, 1);
    let Some(sketch) = call.keyspace.string(key)?.map(Sketch::read).transpose()? else { return Ok(0) };
    if let Some(count) = sketch.cached_count() {
        return Ok(count);
    }
    let count = sketch.count()?;
    sketch::cache_count(call.keyspace.slot(key).bytes_mut(0)?, count);
    call.effects.command("PFCOUNT").word(args[1]);
    Ok(count)
}

/// The highest value of each register among the sketches, and whether any of them is dense.
fn union(call: &mut Call<'_>, names: Args<'_>) -> Result<(Registers, bool)> {
    let (mut registers, mut has_dense) = (Registers::new(), false);
    for name in names {
        let key = call.keyspace.key(call.db, name);
        if let Some(sketch) = call.keyspace.string(key)?.map(Sketch::read).transpose()? {
            has_dense |= sketch.is_dense();
            registers.merge(sketch)?;
        }
    }
    Ok((registers, has_dense))
}

fn pfmerge(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let max_sparse_bytes = call.keyspace.settings.hll_sparse_bytes;
    let (registers, has_dense) = union(call, &args[1..])?;
    let mut edit = open(call.slot(args, 1))?;
    registers.store(&mut edit, has_dense, max_sparse_bytes)?;
    edit.changed("pfadd");
    drop(edit);
    call.reply.ok();
    Ok(())
}

/// Shows a sketch's encoding and registers, or makes it dense.
fn pfdebug(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 2);
    let bytes = call.keyspace.string(key)?.ok_or("ERR The specified key does not exist")?;
    let sketch = Sketch::read(bytes)?;
    match args[1] {
        action if action.is("encoding") => call.reply.simple(if sketch.is_dense() { "dense" } else { "sparse" }),
        action if action.is("decode") && sketch.is_dense() => return Err("ERR HLL encoding is not sparse".into()),
        action if action.is("decode") => call.reply.bulk(sparse::describe(sketch.body())),
        action if action.is("getreg") => {
            let mut registers = Registers::new();
            registers.merge(sketch)?;
            call.reply.array(REGISTERS);
            registers.values().iter().for_each(|&value| call.reply.count(value.into()));
        }
        action if action.is("todense") => {
            call.reply.count((!sketch.is_dense()).into());
            let mut edit = open(call.keyspace.slot(key))?;
            sketch::make_dense(&mut edit)?;
            edit.changed("pfadd");
        }
        action => return Err(format!("ERR Unknown PFDEBUG subcommand '{}'", action.quoted()).into()),
    }
    Ok(())
}
