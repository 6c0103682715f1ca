//! The two time axes. Valid time is when a value was true, and editions date it. Record time is when
//! tochi stored the value, and instants date it.

mod dates;
mod edition;
mod instant;
mod span;

pub use self::dates::parse_date_numbers;
pub use self::edition::Edition;
pub use self::instant::Instant;
pub use self::span::Span;
