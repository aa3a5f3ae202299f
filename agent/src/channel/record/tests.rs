use super::*;
use crate::channel::ring::reader::Reader;

#[test]
fn records_come_back_as_they_were_and_cut_ones_are_refused() {
    let (ring, _file) = Ring::create().unwrap();
    let mut reader = Reader::default();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let [a, b, c] = [(); 3].map(|()| random.u64(..));
        let mut text = || Cow::from_iter((0..random.usize(..=LONGEST_TEXT)).map(|_| random.u8(..)));
        let (text, detail) = (text(), text());
        let list = |len, most| Cow::from_iter((0..len % (most as u64 + 1)).map(|at| at ^ c));
        let sent = match a % 13 {
            0 => Record::Start(Start {
                command_line: text,
                rate: b,
                is_glibc: c % 2 == 0,
                is_guest: c % 3 == 0,
                root: a,
            }),
            1 => Record::Module(Module {
                library: !a,
                start: a,
                limit: b,
                offset: c,
                path: text,
                build_id: detail,
            }),
            2 => Record::Name {
                address: b,
                line: c,
                text,
                detail,
            },
            3 => Record::Alloc(Alloc {
                id: b,
                allocation: Allocation {
                    kind: [Kind::Heap, Kind::Pooled][b as usize % 2],
                    address: !a,
                    proxy: !b,
                    requested: !c,
                    usable: c,
                    weight: a as f64,
                    thread: a ^ b,
                    is_cleared: c % 2 == 0,
                },
                stack: c,
            }),
            4 => Record::Free { id: b, bytes: c },
            5 => Record::Fork { slot: b },
            6 => Record::Note {
                gap: GapKind::from_number(b % 8),
                text,
            },
            7 => Record::PerfMap { len: b },
            8 => Record::OwnPerfMap,
            9 => Record::MissedFree,
            10 => Record::Stack(Stack {
                id: a,
                generation: b,
                libraries: list(b, STACK_LIBRARIES),
                frames: list(c, LONGEST_STACK),
            }),
            11 => Record::Exit,
            _ => Record::Sum(Sum {
                stack: a,
                summed: Summed {
                    requested: b,
                    life: c,
                    sums: Sums::one(b >> 32, (c >> 32) as f64),
                },
            }),
        };
        assert!(sent.send(&ring, 0));
        let mut read = Vec::new();
        reader.drain(&ring, |_| false, |_, _, words| read = words.to_vec());
        assert_eq!(Record::decode(&read).unwrap().1, sent);
        assert_eq!(Record::decode(&read[..b as usize % read.len()]), None);
    }
}
