//! The server exposes no private or withdrawn data, and stays available under faults and load.

mod exposure;
mod failed_archive;
mod map;
mod overload;
mod page_values;
mod withdrawn_data;
