//! Reads a trace with prost, which shares no code with the writer.
//!
//! The messages are the parts of Perfetto's `perfetto_trace.proto` that a timeline needs.

use std::collections::HashMap;

use prost::Message;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = 1)]
    packet: Vec<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint32, tag = 10)]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 12)]
    interned_data: Option<InternedData>,
    #[prost(message, optional, tag = 59)]
    trace_packet_defaults: Option<TracePacketDefaults>,
    #[prost(message, optional, tag = 60)]
    track_descriptor: Option<TrackDescriptor>,
}

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = 9)]
    r#type: i32,
    #[prost(uint64, tag = 10)]
    name_iid: u64,
    #[prost(uint64, optional, tag = 11)]
    track_uuid: Option<u64>,
    #[prost(fixed64, repeated, tag = 47)]
    flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, tag = 48)]
    terminating_flow_ids: Vec<u64>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(uint64, tag = 1)]
    name_iid: u64,
    #[prost(string, tag = 6)]
    string_value: String,
}

#[derive(Message)]
struct InternedData {
    #[prost(message, repeated, tag = 2)]
    event_names: Vec<InternedName>,
    #[prost(message, repeated, tag = 3)]
    debug_annotation_names: Vec<InternedName>,
}

#[derive(Message)]
struct InternedName {
    #[prost(uint64, tag = 1)]
    iid: u64,
    #[prost(string, tag = 2)]
    name: String,
}

#[derive(Message)]
struct TracePacketDefaults {
    #[prost(message, required, tag = 11)]
    track_event_defaults: TrackEventDefaults,
}

#[derive(Message)]
struct TrackEventDefaults {
    #[prost(uint64, tag = 11)]
    track_uuid: u64,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    uuid: u64,
    #[prost(message, optional, tag = 4)]
    thread: Option<ThreadDescriptor>,
}

#[derive(Message)]
struct ThreadDescriptor {
    #[prost(string, tag = 5)]
    thread_name: String,
}

/// A bar on a thread's track.
#[derive(Debug)]
pub struct Slice {
    pub thread: String,
    /// The names of the slices around it and its own, such as `task/post`.
    pub path: String,
    pub fields: HashMap<String, String>,
    /// The arrows that leave from its beginning, and those that end there.
    pub tails: Vec<u64>,
    pub heads: Vec<u64>,
}

/// What packets of one writer leave out, because an earlier one has said it.
#[derive(Default)]
struct Sequence {
    track: u64,
    names: HashMap<u64, String>,
    fields: HashMap<u64, String>,
}

/// Panics unless every slice is on a thread's track, and begins and ends once.
pub fn slices(file: &[u8]) -> Vec<Slice> {
    let mut sequences = HashMap::<u32, Sequence>::new();
    let mut tracks = HashMap::<u64, (String, Vec<Slice>)>::new();
    let mut ended = Vec::new();
    for packet in Trace::decode(file).unwrap().packet {
        let sequence = sequences.entry(packet.trusted_packet_sequence_id).or_default();
        if let Some(defaults) = packet.trace_packet_defaults {
            sequence.track = defaults.track_event_defaults.track_uuid;
        }
        if let Some(data) = packet.interned_data {
            let entry = |interned: InternedName| (interned.iid, interned.name);
            sequence.names.extend(data.event_names.into_iter().map(entry));
            sequence.fields.extend(data.debug_annotation_names.into_iter().map(entry));
        }
        if let Some(TrackDescriptor { uuid, thread: Some(thread) }) = packet.track_descriptor {
            tracks.insert(uuid, (thread.thread_name, Vec::new()));
        }
        let Some(event) = packet.track_event else { continue };
        let (thread, open) = tracks.get_mut(&event.track_uuid.unwrap_or(sequence.track)).unwrap();
        if event.r#type == SLICE_END {
            ended.push(open.pop().expect("a slice ends that never began"));
            continue;
        }
        assert_eq!(event.r#type, SLICE_BEGIN);
        let outer = open.last().map_or(String::new(), |outer| format!("{}/", outer.path));
        let field = |it: DebugAnnotation| (sequence.fields[&it.name_iid].clone(), it.string_value);
        open.push(Slice {
            thread: thread.clone(),
            path: outer + &sequence.names[&event.name_iid],
            fields: event.debug_annotations.into_iter().map(field).collect(),
            tails: event.flow_ids,
            heads: event.terminating_flow_ids,
        });
    }
    assert!(tracks.values().all(|(_, open)| open.is_empty()), "never ended: {tracks:?}");
    ended
}
