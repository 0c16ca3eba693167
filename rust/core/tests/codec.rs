//! The codec against apache-avro, as an independent reader and writer.

use std::collections::BTreeMap;

use apache_avro::types::Value as Avro;
use apache_avro::{GenericSingleObjectReader, GenericSingleObjectWriter, Schema};
use durable_fast_core::codec::{
    Builder, DecodeError, Fault, HEADER, MAX_DEPTH, Overflow, SCHEMA, Writer, fingerprint, read,
};

#[derive(Clone, Debug, PartialEq)]
enum Tree {
    Null,
    Boolean(bool),
    Long(i64),
    Double(f64),
    Bytes(Vec<u8>),
    String(String),
    Array(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

struct Trees;

impl Builder for Trees {
    type Value = Tree;
    type Key = String;
    type Array = Vec<Tree>;
    type Map = BTreeMap<String, Tree>;

    fn null(&mut self) -> Tree {
        Tree::Null
    }
    fn boolean(&mut self, value: bool) -> Tree {
        Tree::Boolean(value)
    }
    fn long(&mut self, value: i64) -> Result<Tree, Fault> {
        Ok(Tree::Long(value))
    }
    fn double(&mut self, value: f64) -> Result<Tree, Fault> {
        Ok(Tree::Double(value))
    }
    fn bytes(&mut self, value: &[u8]) -> Result<Tree, Fault> {
        Ok(Tree::Bytes(value.into()))
    }
    fn string(&mut self, utf8: &[u8]) -> Result<Tree, Fault> {
        self.key(utf8).map(Tree::String)
    }
    fn key(&mut self, utf8: &[u8]) -> Result<String, Fault> {
        String::from_utf8(utf8.into()).map_err(|_| Fault::InvalidUtf8)
    }
    fn array(&mut self, count: usize) -> Result<Vec<Tree>, Fault> {
        Ok(Vec::with_capacity(count))
    }
    fn push(&mut self, array: &mut Vec<Tree>, item: Tree) -> Result<(), Fault> {
        array.push(item);
        Ok(())
    }
    fn finish_array(&mut self, array: Vec<Tree>) -> Tree {
        Tree::Array(array)
    }
    fn map(&mut self) -> Result<Self::Map, Fault> {
        Ok(BTreeMap::new())
    }
    fn insert(&mut self, map: &mut Self::Map, key: String, value: Tree) -> Result<(), Fault> {
        map.insert(key, value);
        Ok(())
    }
    fn finish_map(&mut self, map: Self::Map) -> Tree {
        Tree::Map(map)
    }
}

impl Tree {
    fn random(rng: &mut fastrand::Rng, depth: u8) -> Self {
        let text = |rng: &mut fastrand::Rng| (0..rng.u8(..40)).map(|_| rng.char(..)).collect();
        match rng.u8(..if depth == 0 { 6 } else { 9 }) {
            0 => Self::Null,
            1 => Self::Boolean(rng.bool()),
            2 => Self::Long(rng.i64(..) >> rng.u8(..64)),
            3 => Self::Double((rng.f64() - 0.5) * 1e300),
            4 => Self::Bytes((0..rng.u8(..)).map(|_| rng.u8(..)).collect()),
            5 => Self::String(text(rng)),
            6 => Self::Array(
                (0..rng.u8(..6))
                    .map(|_| Self::random(rng, depth - 1))
                    .collect(),
            ),
            _ => Self::Map(
                (0..rng.u8(..6))
                    .map(|_| (text(rng), Self::random(rng, depth - 1)))
                    .collect(),
            ),
        }
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Overflow> {
        match self {
            Self::Null => writer.null(),
            Self::Boolean(value) => writer.boolean(*value),
            Self::Long(value) => writer.long(*value),
            Self::Double(value) => writer.double(*value),
            Self::Bytes(value) => writer.bytes(value),
            Self::String(value) => writer.string(value),
            Self::Array(items) => {
                writer.array(items.len())?;
                items.iter().try_for_each(|item| item.write(writer))?;
                if items.is_empty() {
                    Ok(())
                } else {
                    writer.end()
                }
            }
            Self::Map(pairs) => {
                writer.map(pairs.len())?;
                for (key, value) in pairs {
                    writer.key(key)?;
                    value.write(writer)?;
                }
                if pairs.is_empty() {
                    Ok(())
                } else {
                    writer.end()
                }
            }
        }
    }

    fn frame(&self, max_size: usize) -> Result<Vec<u8>, Overflow> {
        let mut writer = Writer::new(Vec::new(), max_size);
        self.write(&mut writer)?;
        writer.finish()
    }

    fn to_avro(&self) -> Avro {
        let record = |field: &str, value| Avro::Record(vec![(field.into(), value)]);
        let (branch, value) = match self {
            Self::Null => (0, Avro::Null),
            Self::Boolean(value) => (1, record("boolean", Avro::Boolean(*value))),
            Self::Long(value) => (2, record("long", Avro::Long(*value))),
            Self::Double(value) => (3, record("double", Avro::Double(*value))),
            Self::Bytes(value) => (4, record("bytes", Avro::Bytes(value.clone()))),
            Self::String(value) => (5, record("string", Avro::String(value.clone()))),
            Self::Array(items) => (
                6,
                record(
                    "items",
                    Avro::Array(items.iter().map(Self::to_avro).collect()),
                ),
            ),
            Self::Map(pairs) => {
                let entries = pairs
                    .iter()
                    .map(|(key, value)| (key.clone(), value.to_avro()));
                (7, record("entries", Avro::Map(entries.collect())))
            }
        };
        record("value", Avro::Union(branch, Box::new(value)))
    }
}

fn trees() -> impl Iterator<Item = Tree> {
    let mut rng = fastrand::Rng::with_seed(7);
    (0..500).map(move |_| Tree::random(&mut rng, 3))
}

fn fault_in(datum: &[u8]) -> Option<Fault> {
    match read(&[&HEADER, datum].concat(), &mut Trees) {
        Err(DecodeError::Datum { fault, .. }) => Some(fault),
        _ => None,
    }
}

#[test]
fn the_header_holds_the_fingerprint_of_the_bundled_schema() {
    assert_eq!(fingerprint(SCHEMA).unwrap(), HEADER[2..]);
}

#[test]
fn apache_avro_reads_what_we_write() {
    let schema = Schema::parse_str(SCHEMA).unwrap();
    let reader = GenericSingleObjectReader::builder()
        .schema(schema)
        .build()
        .unwrap();
    for tree in trees() {
        let frame = tree.frame(usize::MAX).unwrap();
        let mut rest = frame.as_slice();
        assert_eq!(reader.read_value(&mut rest).unwrap(), tree.to_avro());
        assert!(rest.is_empty());
    }
}

#[test]
fn we_read_what_apache_avro_writes() {
    let schema = Schema::parse_str(SCHEMA).unwrap();
    let mut writer = GenericSingleObjectWriter::new_with_capacity(&schema, 1024).unwrap();
    for tree in trees() {
        let mut frame = Vec::new();
        writer.write_value(tree.to_avro(), &mut frame).unwrap();
        assert_eq!(read(&frame, &mut Trees), Ok(tree));
    }
}

#[test]
fn every_proper_prefix_of_a_frame_is_refused() {
    for tree in trees().take(60) {
        let frame = tree.frame(usize::MAX).unwrap();
        assert!((0..frame.len()).all(|len| read(&frame[..len], &mut Trees).is_err()));
    }
}

#[test]
fn the_size_limit_is_exact() {
    for tree in trees() {
        let frame = tree.frame(usize::MAX).unwrap();
        assert_eq!(tree.frame(frame.len() - 1), Err(Overflow::TooLarge));
        assert_eq!(tree.frame(frame.len()), Ok(frame));
    }
}

#[test]
fn the_depth_limit_is_exact() {
    let nested = |levels| [[0x0C, 0x02].repeat(levels), vec![0; levels + 1]].concat();
    assert_eq!(fault_in(&nested(MAX_DEPTH)), None);
    assert_eq!(fault_in(&nested(MAX_DEPTH + 1)), Some(Fault::TooDeep));
}

#[test]
fn nested_counts_cannot_claim_the_same_bytes() {
    let datum = [[0x0C, 40, 0x0C, 40].as_slice(), &[0; 30]].concat();
    assert_eq!(fault_in(&datum), Some(Fault::ImpossibleLength));
}
