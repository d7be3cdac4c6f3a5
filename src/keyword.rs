//! Enums that are spelled as one word in options, files and messages.

/// Declares an enum with `ALL`, `name`, `Display`, and a `FromStr` that ignores letter case and
/// lists the valid words. It serialises as its word.
macro_rules! keyword_enum {
    (
        $(#[$meta:meta])* $vis:vis enum $name:ident ($what:literal) {
            $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $vis enum $name {
            $(#[doc = concat!("Spelled `", $word, "`.")] $(#[$variant_meta])*
              #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every value, in declaration order.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The word that prints and parses.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(word: &str) -> $crate::Result<Self> {
                let found = Self::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(word));
                found.copied().ok_or_else(|| {
                    let valid = [$($word),+].join(", ");
                    $crate::Error::Unsupported(format!("unknown {} {word:?}; use one of {valid}", $what))
                })
            }
        }
    };
}
pub(crate) use keyword_enum;
