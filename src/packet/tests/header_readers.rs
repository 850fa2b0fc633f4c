//! Tests that the fast readers give the same columns as each field's own reader, on valid and on corrupt frames.

use wireql_traffic::packets::{Packet, Random};

use crate::packet::decode::HeaderWords;
use crate::packet::link::format_mac;
use crate::packet::schema::field;
use crate::packet::schema::header_readers::{HEADER_FIELDS, read_address_pair, read_from_headers};
use crate::packet::{CaptureRecord, Frame, Frames, LinkType};
use crate::types::{Column, ScalarRef};

#[test]
fn the_fast_readers_agree_with_the_general_readers() {
    let random = &mut Random(7);
    let (mut buffer, mut list) = (Vec::new(), Vec::new());
    for _ in 0..50_000 {
        let valid = Packet { payload: vec![1; random.below(4) as usize], ..Packet::random(random, 0, 50) }.frame();
        let bytes = if random.one_in(3) { valid.clone() } else { random.mutate(&valid) };
        let (start, caplen) = (buffer.len() as u32, bytes.len() as u32);
        buffer.extend(bytes);
        let record =
            CaptureRecord { time: 0, start, caplen, len: valid.len() as u32, link: LinkType::Ethernet, interface: 0 };
        Frame::decode(record, &buffer, &mut list);
    }
    let frames = Frames { list: &list, buffer: &buffer, interfaces: &[] };
    let rows: Vec<u32> = (0..list.len() as u32).rev().step_by(2).rev().collect();
    let assert_same = |index: usize, fast: &Column| {
        let mut general = Column::default();
        field::read(index, &frames, &rows, &mut general);
        assert_eq!((fast.ty, fast.len()), (general.ty, rows.len()));
        for (position, &row) in rows.iter().enumerate() {
            assert_eq!(
                fast.scalar(position),
                general.scalar(position),
                "field {index} of {:?}",
                list[row as usize].bytes(&buffer)
            );
            assert!(!fast.is_null(position) || fast.words[position] == 0);
        }
    };

    let mut headers = HeaderWords::default();
    headers.load(frames, rows.iter().map(|&row| &list[row as usize]));
    let [mut first, mut second] = [Column::default(), Column::default()];
    for index in HEADER_FIELDS {
        read_from_headers(index, headers.slice(0, rows.len()), &frames, &rows, &mut first);
        assert_same(index, &first);
    }
    read_address_pair(frames, &rows, [&mut first, &mut second]);
    assert_same(field::SOURCE_ADDRESS, &first);
    assert_same(field::DESTINATION_ADDRESS, &second);

    field::read(field::SOURCE_MAC, &frames, &rows, &mut first);
    for (position, &row) in rows.iter().enumerate() {
        let text = frames.view(row).encapsulation().source_mac.map(format_mac);
        assert_eq!(first.scalar(position), text.as_ref().map_or(ScalarRef::Null, |text| ScalarRef::Bytes(text)));
    }
}
