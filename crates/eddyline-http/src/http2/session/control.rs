//! The frames that manage streams and the connection.

use super::receive::Received;
use super::send::TINY_BYTES;
use super::{Event, Expecting, Role, Session, Shutdown};
use crate::http2::frame::{Frame, MAX_PAYLOAD_BYTES, MAX_U31, flag, kind, number, setting, wrong_length};
use crate::http2::{Code, StreamId, Violation};

const SETTING_BYTES: usize = 6;

impl<T> Session<T> {
    #[inline(never)]
    pub(super) fn receive_control<'i>(&mut self, frame: Frame<'_>) -> Received<'i, T> {
        if self.expecting == Expecting::Settings && (frame.kind != kind::SETTINGS || frame.has(flag::ACK)) {
            return Err(Violation::protocol("the first frame is not SETTINGS"));
        }
        self.expecting = Expecting::AnyFrame;
        match (frame.kind, frame.stream) {
            (kind::WINDOW_UPDATE, id) => {
                return self.receive_window_update(id, number(&frame.exactly::<4>()?) & MAX_U31);
            }
            (kind::RST_STREAM, id @ 1..) => return self.receive_reset(id, Code(number(&frame.exactly::<4>()?))),
            (kind::PRIORITY, id @ 1..) if number(&frame.exactly::<5>()?) & MAX_U31 == id => {
                return Err(Violation::protocol("a stream depends on itself"));
            }
            (kind::PRIORITY, 1..) => {}
            (kind::SETTINGS, 0) if frame.has(flag::ACK) => _ = frame.exactly::<0>()?,
            (kind::SETTINGS, 0) => self.receive_settings(frame.payload)?,
            (kind::PING, 0) => match (frame.exactly::<8>()?, frame.has(flag::ACK)) {
                (token, false) => self.queue_frame(kind::PING, flag::ACK, 0, &token),
                (_, true) if self.shutdown == Shutdown::Announced => self.refuse_new_streams(),
                (_, true) => {}
            },
            (kind::GOAWAY, 0) => {
                let fields = frame.payload.get(..8).ok_or_else(wrong_length)?;
                self.count_overhead()?;
                return Ok(Some(Event::GoAway { last_id: number(fields) & MAX_U31, code: Code(number(&fields[4..])) }));
            }
            (kind::PUSH_PROMISE, _) => return Err(Violation::protocol("server push is not allowed")),
            (kind::CONTINUATION, _) => return Err(Violation::protocol("a CONTINUATION frame follows no header block")),
            (..=kind::CONTINUATION, _) => return Err(Violation::protocol("a frame's stream does not suit its type")),
            _unknown => {}
        }
        self.count_overhead()
    }

    fn receive_reset<'i>(&mut self, id: StreamId, code: Code) -> Received<'i, T> {
        self.check_was_opened(id)?;
        let Some(stream) = self.remove(id) else { return self.count_overhead() };
        self.count_reset()?;
        Ok(Some(Event::Reset { id, code, state: stream.state }))
    }

    fn receive_window_update<'i>(&mut self, id: StreamId, by: u32) -> Received<'i, T> {
        if (by as usize) < TINY_BYTES {
            self.count_overhead()?;
        }
        if id == 0 {
            self.send_window += i64::from(by);
            return match by {
                0 => Err(Violation::protocol("a window was opened by nothing")),
                _ if self.send_window > MAX_U31.into() => Err(window_too_large()),
                _ => Ok(None),
            };
        }
        let Some(stream) = self.streams.get(id) else { return self.check_was_opened(id).map(|()| None) };
        stream.send_credit += i64::from(by);
        if by == 0 {
            return self.reject(id, Code::PROTOCOL_ERROR);
        } else if stream.send_credit + self.peer_initial_window > MAX_U31.into() {
            return self.reject(id, Code::FLOW_CONTROL_ERROR);
        }
        stream.join_if_ready(&mut self.queue, self.peer_initial_window);
        Ok(None)
    }

    fn receive_settings(&mut self, payload: &[u8]) -> Result<(), Violation> {
        let (settings, []) = payload.as_chunks::<SETTING_BYTES>() else { return Err(wrong_length()) };
        let former_window = self.peer_initial_window;
        for setting in settings {
            match (u16::from_be_bytes([setting[0], setting[1]]), number(&setting[2..])) {
                (setting::HEADER_TABLE_SIZE, size) => self.encoder.limit_table(size as usize),
                (setting::MAX_CONCURRENT_STREAMS, count) => self.peer_max_streams = count,
                (setting::INITIAL_WINDOW_SIZE, size @ ..=MAX_U31) => self.peer_initial_window = size.into(),
                (setting::INITIAL_WINDOW_SIZE, _) => return Err(window_too_large()),
                (setting::MAX_FRAME_SIZE, size) if (MAX_PAYLOAD_BYTES as u32..1 << 24).contains(&size) => {}
                (setting::ENABLE_PUSH, 1) if self.role != Role::Client => {}
                (setting::MAX_FRAME_SIZE, _)
                | (setting::ENABLE_PUSH, 1..)
                | (setting::ENABLE_CONNECT_PROTOCOL, 2..) => {
                    return Err(Violation::protocol("a setting is out of range"));
                }
                _ => {}
            }
        }
        if self.peer_initial_window > former_window {
            for stream in self.streams.iter_mut() {
                if stream.send_credit + self.peer_initial_window > MAX_U31.into() {
                    return Err(window_too_large());
                }
                stream.join_if_ready(&mut self.queue, self.peer_initial_window);
            }
        }
        self.queue_frame(kind::SETTINGS, flag::ACK, 0, &[]);
        Ok(())
    }
}

fn window_too_large() -> Violation {
    Violation::new(Code::FLOW_CONTROL_ERROR, "a window is larger than 2^31 - 1 bytes")
}
