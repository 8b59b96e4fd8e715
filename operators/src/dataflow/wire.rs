//! Batches on their way between workers. Within a process they are moved. Between processes they are flattened into
//! four arrays, which travel as `columnar` bytes and are checked on arrival.

use std::cell::OnceCell;
use std::io::Write;

use epl_compiler::Value;
use timely::Accountable;
use timely::bytes::arc::Bytes;
use timely::communication::Push;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use crate::data::{Batch, Cells, Column, Place, Places, Texts};
use crate::stage::Packet;

/// Lengths and the words of places, integers, doubles, and everything else.
type Flat = (Vec<u64>, Vec<i64>, Vec<f64>, Vec<u8>);
type FlatSlices<'a> = (&'a [u64], &'a [i64], &'a [f64], &'a [u8]);

#[cfg(feature = "abomonation")]
use epl_abomonation as codec;

#[cfg(not(feature = "abomonation"))]
mod codec {
    use columnar::FromBytes;
    use columnar::bytes::indexed;

    use super::{Flat, FlatSlices};

    pub const NAME: &str = "columnar";

    fn slices(flat: &Flat) -> FlatSlices<'_> {
        (&flat.0, &flat.1, &flat.2, &flat.3)
    }

    pub fn length(flat: &Flat) -> usize {
        indexed::length_in_bytes(&slices(flat))
    }

    pub fn write(flat: &Flat, writer: &mut impl std::io::Write) -> std::io::Result<()> {
        indexed::write(writer, &slices(flat))
    }

    pub fn read(words: &mut [u64]) -> Option<FlatSlices<'_>> {
        indexed::validate::<FlatSlices<'_>>(words).ok()?;
        Some(FlatSlices::from_store(&indexed::DecodedStore::new(words), &mut 0))
    }
}

/// The encoding of batches between processes: `columnar`, or `abomonation` with that feature. Peers must agree.
pub const CODEC: &str = codec::NAME;

/// Packets, as a timely container.
#[derive(Clone, Default)]
pub(crate) struct Parcel {
    packets: Vec<Packet>,
    /// The number of packets that arrived damaged. Timely must still count them.
    lost: usize,
    /// Whether it has come from another process.
    is_foreign: bool,
    flat: OnceCell<Flat>,
}

impl From<Vec<Packet>> for Parcel {
    fn from(packets: Vec<Packet>) -> Self {
        Self { packets, ..Self::default() }
    }
}

impl Parcel {
    /// Empties it. Each packet that is damaged, or is from another process and does not pass `fits`, is an error.
    pub fn open(&mut self, fits: impl Fn(&Packet) -> bool) -> impl Iterator<Item = Result<Packet, &'static str>> {
        let Self { packets, lost, is_foreign, .. } = std::mem::take(self);
        let packets = packets.into_iter().map(move |packet| Some(packet).filter(|packet| !is_foreign || fits(packet)));
        packets
            .chain((0..lost).map(|_| None))
            .map(|packet| packet.ok_or("a batch from another process is damaged, or of another plan"))
    }

    fn flat(&self) -> &Flat {
        self.flat.get_or_init(|| {
            let mut flat = Flat::default();
            self.packets.iter().for_each(|packet| flatten(packet, &mut flat));
            flat
        })
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        (self.packets.len() + self.lost) as i64
    }
}

/// The first word of a message, less the number of its packets.
const MARK: u64 = (CODEC.as_bytes()[0] as u64) << 32;

impl ContainerBytes for Parcel {
    fn from_bytes(bytes: Bytes) -> Self {
        // The copy aligns the words.
        let mut words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let Some((&mut header, body)) = words.split_first_mut() else { return Self::default() };
        let count = header as u32 as usize;
        let packets = (header == MARK + count as u64).then(|| codec::read(body)).flatten().and_then(|slices| {
            let mut reader = Reader(slices);
            (0..count).map(|_| reader.packet()).collect::<Option<Vec<_>>>()
        });
        packets.map_or_else(
            || Self { lost: count, ..Self::default() },
            |packets| Self { is_foreign: true, ..packets.into() },
        )
    }

    fn length_in_bytes(&self) -> usize {
        size_of::<u64>() + codec::length(self.flat())
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        let header = writer.write_all(&(MARK + self.packets.len() as u64).to_ne_bytes());
        header.and_then(|()| codec::write(self.flat(), writer)).expect("timely makes room for the length it is told");
    }
}

/// Sends each packet to the worker that it names.
pub(crate) struct ToWorker;

pub(crate) fn to_worker() -> DistributorPact<fn(usize) -> ToWorker> {
    DistributorPact(|_| ToWorker)
}

impl Distributor<Parcel> for ToWorker {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let mut shares = vec![Parcel::default(); pushers.len()];
        parcel.packets.drain(..).for_each(|packet| shares[packet.worker % pushers.len()].packets.push(packet));
        for (mut share, pusher) in shares.into_iter().zip(pushers).filter(|(share, _)| !share.packets.is_empty()) {
            Message::push_at(&mut share, stamp.clone(), pusher);
        }
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

fn flatten(Packet { worker, feed, events }: &Packet, (words, ints, doubles, bytes): &mut Flat) {
    let rows = events.len();
    words.extend([*worker, *feed, rows, usize::from(events.starts.is_some()), events.columns.len()].map(|n| n as u64));
    for places in [&events.ends].into_iter().chain(&events.starts) {
        ints.extend_from_slice(&places.times);
        words.extend((0..rows).map(|row| places.get(row).root));
        let tails = (0..rows).map(|row| places.get(row).tail);
        let has_tails = tails.clone().any(|tail| !tail.is_empty());
        words.push(has_tails.into());
        for tail in tails.take(if has_tails { rows } else { 0 }) {
            words.push(tail.len() as u64);
            words.extend_from_slice(tail);
        }
    }
    for column in &events.columns {
        let flags = |flags: &[bool], bytes: &mut Vec<u8>| bytes.extend(flags.iter().copied().map(u8::from));
        words.push(column.nulls().len() as u64);
        flags(column.nulls(), bytes);
        let kind = match column.cells() {
            Cells::Boolean(cells) => (BOOLEANS, flags(cells, bytes)),
            Cells::Int(cells) => (INTS, ints.extend_from_slice(cells)),
            Cells::Double(cells) => (DOUBLES, doubles.extend_from_slice(cells)),
            Cells::Text(texts) => (TEXTS, texts.iter().for_each(|text| push_sized(text, ints, bytes))),
            Cells::Any(values) => {
                (VALUES, push_sized(&postcard::to_stdvec(values).expect("values are plain data"), ints, bytes))
            }
        };
        words.push(kind.0);
    }
}

const BOOLEANS: u64 = 0;
const INTS: u64 = 1;
const DOUBLES: u64 = 2;
const TEXTS: u64 = 3;
const VALUES: u64 = 4;

fn push_sized(item: &[u8], lengths: &mut Vec<i64>, bytes: &mut Vec<u8>) {
    lengths.push(item.len() as i64);
    bytes.extend_from_slice(item);
}

/// What is left of each array. Every length is checked against it before anything is allocated.
struct Reader<'a>(FlatSlices<'a>);

impl<'a> Reader<'a> {
    fn number(&mut self) -> Option<usize> {
        usize::try_from(*self.0.0.split_off_first()?).ok()
    }

    fn flags(&mut self, count: usize) -> Option<Vec<bool>> {
        Some(self.0.3.split_off(..count)?.iter().map(|&flag| flag != 0).collect())
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        self.0.3.split_off(..usize::try_from(*self.0.1.split_off_first()?).ok()?)
    }

    fn packet(&mut self) -> Option<Packet> {
        let (worker, feed, rows, has_starts, columns) =
            (self.number()?, self.number()?, self.number()?, self.number()?, self.number()?);
        let ends = self.places(rows)?;
        let starts = if has_starts == 0 { None } else { Some(self.places(rows)?) };
        let columns = (0..columns).map(|_| self.column(rows)).collect::<Option<_>>()?;
        Some(Packet { worker, feed, events: Batch { ends, starts, columns } })
    }

    fn places(&mut self, rows: usize) -> Option<Places> {
        let (times, roots) = (self.0.1.split_off(..rows)?, self.0.0.split_off(..rows)?);
        // A time out of range would overflow once a duration is added to it.
        let is_sound = |time: &i64| time.unsigned_abs() <= crate::kernel::BEGINNING.unsigned_abs();
        if !times.iter().all(is_sound) {
            return None;
        } else if self.number()? == 0 {
            return Some(Places::of_roots(times.to_vec(), roots.to_vec()));
        }
        let mut places = Places::with_capacity(rows);
        for (&time, &root) in times.iter().zip(roots) {
            let length = self.number()?;
            places.push(Place { time, root, tail: self.0.0.split_off(..length)? });
        }
        Some(places)
    }

    fn column(&mut self, rows: usize) -> Option<Column> {
        let marked = self.number().filter(|&marked| marked <= rows)?;
        let nulls = self.flags(marked)?;
        let cells = match self.number()? as u64 {
            BOOLEANS => Cells::Boolean(self.flags(rows)?),
            INTS => Cells::Int(self.0.1.split_off(..rows)?.to_vec()),
            DOUBLES => Cells::Double(self.0.2.split_off(..rows)?.to_vec()),
            TEXTS => {
                let mut texts = Texts::default();
                (0..rows).try_for_each(|_| self.sized().map(|text| texts.push(text)))?;
                Cells::Text(texts)
            }
            VALUES => {
                Cells::Any(postcard::from_bytes(self.sized()?).ok().filter(|values: &Vec<Value>| values.len() == rows)?)
            }
            _ => return None,
        };
        Some(Column::with_nulls(cells, nulls))
    }
}

#[cfg(test)]
mod tests {
    use epl_compiler::Type;
    use timely::bytes::arc::BytesMut;

    use super::*;

    fn sample() -> Parcel {
        let column = |ty, value: Value| Column::from_values(ty, [value.clone(), Value::Null, value]);
        let columns = vec![
            column(Type::Boolean, true.into()),
            column(Type::Int, (-7).into()),
            column(Type::Double, 0.5.into()),
            column(Type::Text, "longer than fifteen bytes".into()),
            column(Type::Any, vec![1.into(), "x".into()].into()),
        ];
        let mut ends = Places::default();
        [&[][..], &[1, 2], &[3]].into_iter().for_each(|tail| ends.push(Place { time: -5, root: 9, tail }));
        let events = Batch { ends, starts: Some(Places::of_roots(vec![-9; 3], vec![1; 3])), columns };
        vec![Packet { worker: 1, feed: 2, events }, Packet { worker: 1, feed: 3, events: Batch::default() }].into()
    }

    fn encode(parcel: &Parcel) -> Vec<u8> {
        let mut bytes = Vec::new();
        parcel.into_bytes(&mut bytes);
        assert!(bytes.len() == parcel.length_in_bytes() && bytes.len() % 8 == 0);
        bytes
    }

    fn decode(bytes: Vec<u8>) -> Parcel {
        Parcel::from_bytes(BytesMut::from(bytes).freeze())
    }

    #[test]
    fn packets_come_back_as_they_were() {
        assert_eq!(decode(encode(&sample())).flat(), sample().flat());
        let values =
            |parcel: Parcel| parcel.packets[0].events.columns.iter().map(|c| [c.get(0), c.get(1)]).collect::<Vec<_>>();
        assert_eq!(values(decode(encode(&sample()))), values(sample()));
    }

    #[test]
    fn a_message_of_another_codec_is_lost_whole() {
        let mut bytes = encode(&sample());
        bytes[..8].copy_from_slice(&(MARK + (1 << 32) + 2).to_ne_bytes());
        assert_eq!(decode(bytes).open(|_| true).filter(Result::is_err).count(), 2);
    }

    /// Abomonation makes no such promise.
    #[cfg(not(feature = "abomonation"))]
    #[test]
    fn damaged_bytes_give_sound_batches_or_none() {
        let (bytes, mut lost) = (encode(&sample()), 0);
        let flipped = (8..bytes.len()).flat_map(|at| [1, 0x80, 0xFF].map(|mask| (at, mask))).map(|(at, mask)| {
            let mut damaged = bytes.clone();
            damaged[at] ^= mask;
            damaged
        });
        for damaged in flipped.chain((8..bytes.len()).map(|length| bytes[..length].to_vec())) {
            let parcel = decode(damaged);
            assert_eq!(parcel.record_count(), 2);
            lost += parcel.lost;
            for events in parcel.packets.into_iter().map(|packet| packet.events.sorted()) {
                for column in &events.columns {
                    assert_eq!(
                        Column::from_values(column.layout(), (0..column.len()).map(|row| column.get(row))).len(),
                        events.len()
                    );
                }
            }
        }
        assert!(lost > bytes.len());
    }
}
