//! What the codecs of the user's own types have in common.

/// Makes `$codec<In, Out>` a codec without settings, and the link above itself: `In` goes up and `Out` comes down.
macro_rules! typed_codec {
    ($codec:ident, In: $read:path, Out: $write:path, size: $size:expr) => {
        crate::opaque_debug!($codec<In, Out>);

        impl<In, Out> $codec<In, Out> {
            /// The codec. It has no settings: the framing below it limits a message's length.
            pub fn new() -> Self {
                Self(std::marker::PhantomData)
            }
        }

        impl<In, Out> Default for $codec<In, Out> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<In, Out> Clone for $codec<In, Out> {
            fn clone(&self) -> Self {
                Self::new()
            }
        }

        impl<In: $read + 'static, Out: $write + 'static> crate::pipeline::Link for $codec<In, Out> {
            type Read<'a> = In;
            type Write<'a> = Out;

            fn size(message: &Out) -> crate::pipeline::Size {
                crate::pipeline::Size::memory($size(message))
            }
        }

        impl<In: $read + 'static, Out: $write + 'static> crate::pipeline::OwnedLink for $codec<In, Out> {
            type Owned = In;

            fn own(message: In) -> In {
                message
            }
        }
    };
}
pub(super) use typed_codec;
