//! Device types, devices and target files.

use tilewright::Result;
use tilewright::target::{Device, DeviceManager, DeviceType, Target, TileRange, TileSet};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

fn ipu2_with(change: impl FnOnce(&mut Target)) -> Target {
    let mut target = Target::IPU2;
    change(&mut target);
    target
}

#[test]
fn types_parse_print_and_name_their_architecture() {
    for &kind in DeviceType::ALL {
        assert_eq!(kind.to_string().to_uppercase().parse(), Ok(kind));
    }
    assert_refused("Gpu".parse::<DeviceType>(), "Cpu, Sim2, Sim21, Hw, IpuModel2, IpuModel21");
    let names: Vec<_> = DeviceType::ALL.iter().map(|kind| kind.architecture()).collect();
    assert_eq!(names, [None, Some("ipu2"), Some("ipu21"), None, Some("ipu2"), Some("ipu21")]);
}

#[test]
fn requests_are_honoured_or_refused() -> Result<()> {
    assert_eq!(Device::new(DeviceType::IpuModel2, None, None)?, Device::default());
    let small = Device::new(DeviceType::Sim21, Some(4), Some(7))?;
    assert_eq!((small.ipus(), small.target().tiles_per_ipu), (Some(4), 7));
    assert_refused(Device::new(DeviceType::Sim2, Some(0), None), "not 0");
    assert_refused(Device::new(DeviceType::Sim2, Some(4097), None), "4096");
    assert_refused(Device::new(DeviceType::Sim2, None, Some(1473)), "1472");
    assert_refused(Device::new(DeviceType::Hw, Some(1), None), "Hw");

    let cpu = Device::new(DeviceType::Cpu, None, None)?;
    assert_eq!((cpu.ipus(), cpu.target().tiles_per_ipu), (Some(1), 1));
    assert_refused(Device::new(DeviceType::Cpu, Some(2), None), "one IPU");
    assert_refused(Device::new(DeviceType::Cpu, None, Some(2)), "one tile");
    assert_refused(cpu.with_target(ipu2_with(|t| t.tiles_per_ipu = 1)), "unbounded");
    Ok(())
}

#[test]
fn figures_are_checked() {
    let with = |change: fn(&mut Target)| Device::default().with_target(ipu2_with(change));
    assert!(with(|t| (t.bytes_per_tile, t.link_bytes_per_cycle) = (1 << 40, 1 << 40)).is_ok());
    assert_refused(with(|t| t.host_bytes_per_cycle = 0), "host_bytes_per_cycle");
    assert_refused(with(|t| t.vector_bytes = u64::MAX), "vector_bytes");
    assert_refused(with(|t| t.bytes_per_tile = 65_536), "reserved_bytes_per_tile");
}

#[test]
fn io_tiles_come_last() -> Result<()> {
    let device = Device::default();
    assert_eq!(device.tiles(TileSet::Io), TileRange { first: 0, count: 1472 });
    for count in [30, 33, 1472] {
        assert_refused(device.clone().with_io_tiles(count), &format!("{count} IO tiles"));
    }
    let device = device.with_io_tiles(32)?;
    assert_eq!(device.tiles(TileSet::Compute), TileRange { first: 0, count: 1440 });
    assert_eq!(device.tiles(TileSet::Io), TileRange { first: 1440, count: 32 });
    assert_refused(device.with_target(ipu2_with(|t| t.tiles_per_ipu = 8)), "32 IO tiles");
    Ok(())
}

#[test]
fn hardware_comes_from_a_manager() -> Result<()> {
    struct Rack(Vec<Target>);
    impl DeviceManager for Rack {
        fn devices(&self, _ipus: u32) -> Result<Vec<Target>> {
            Ok(self.0.clone())
        }
    }
    let rack = Rack(vec![Target::IPU21; 2]);
    let device = Device::acquire(&rack, 2, None)?;
    assert_eq!((device.kind(), device.target()), (DeviceType::Hw, &Target::IPU21));
    assert_refused(device.with_target(ipu2_with(|t| t.bytes_per_tile *= 2)), "cannot add");
    assert!(Device::acquire(&rack, 1, Some(3)).is_ok());
    assert_refused(Device::acquire(&rack, 2, Some(3)), "even");
    assert_refused(Device::acquire(&Rack(vec![]), 2, None), "no Hw device");
    assert_refused(Device::acquire(&Rack(vec![Target::IPU2, Target::IPU21]), 2, None), "unequal");
    Ok(())
}

#[cfg(feature = "files")]
#[test]
fn target_files_override_figures() {
    let read = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let device = tilewright::formats::read_device(&file, DeviceType::IpuModel2, None, None);
        device.map(|device| device.target().clone())
    };
    assert_eq!(read(""), Ok(Target::IPU2));
    let small = ipu2_with(|t| (t.tiles_per_ipu, t.sync_cycles) = (8, 0));
    assert_eq!(read("\u{feff}tiles_per_ipu = 8\r\nsync_cycles = 0\r\n"), Ok(small));
    assert_refused(read("tiles = 8"), "unknown key \"tiles\"; use one of tiles_per_ipu, bytes");
    assert_refused(read("clock_hz = 1.5"), "clock_hz must be an integer");
    assert_refused(read("tiles_per_ipu = -1"), "tiles_per_ipu cannot be -1");
    assert_refused(read("\ntiles_per_ipu ="), "line 2");
}
