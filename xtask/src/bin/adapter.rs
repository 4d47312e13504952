//! Prints the device that tensor8 would open, or `none` if there is no adapter.

use tensor8::{Device, ErrorKind};

fn main() -> anyhow::Result<()> {
    match Device::new() {
        Ok(device) => println!("{device:?}"),
        Err(error) if error.kind() == ErrorKind::NoAdapter => println!("none: {error}"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
