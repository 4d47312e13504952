//! Runs Windows programs on Wine 10.
//!
//! That Wine needs a newer C library than the host's. So it runs in a user namespace, with its own folder as the
//! root, no network, and one folder of the host as `/cwd`.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::debian::{self, Dependencies};

const PACKAGES: &[&str] = &[
    "wine",
    "wine64",
    "mesa-vulkan-drivers",
    "libvulkan1",
    "xvfb",
    "xauth",
    "dash",
    "coreutils",
    "util-linux",
    "mawk",
];

/// `$0` is the root. The links and the DLL stand in for what the packages' install scripts would do.
const ENTER: &str = r#"
for folder in bin lib lib64; do ln -sfn usr/$folder "$0/$folder"; done
ln -sfn mawk "$0/usr/bin/awk"
ln -sfn ../drive_c "$0/prefix/dosdevices/c:"
ln -sfn / "$0/prefix/dosdevices/z:"
cp -u "$0/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$0/prefix/drive_c/windows/system32"
mount --rbind /dev "$0/dev"
mount --rbind /proc "$0/proc"
mount --bind . "$0/cwd"
exec unshare --root "$0" --wd /cwd xvfb-run -a "$WINELOADER" "$@"
"#;

/// A command whose arguments are a program in `folder` and that program's arguments.
pub fn command(folder: &Path) -> Result<Command> {
    let root = debian::unpacked("trixie", PACKAGES, Dependencies::All)?;
    for name in ["cwd", "dev", "proc", "tmp", "prefix/drive_c/windows/system32", "prefix/dosdevices"] {
        fs::create_dir_all(root.join(name))?;
    }
    let mut command = Command::new("unshare");
    command.current_dir(folder).args(["--map-root-user", "--mount", "--net", "sh", "-ec", ENTER]).arg(root);
    // The host's variables name paths that do not exist there, and with `TMPDIR` set Debian's Wine aborts.
    command.env_clear().envs([
        ("PATH", "/usr/sbin:/usr/bin"),
        ("HOME", "/tmp"),
        ("XDG_RUNTIME_DIR", "/tmp"),
        ("WINELOADER", "/usr/lib/wine/wine64"),
        ("WINEPREFIX", "/prefix"),
        ("WINEDEBUG", "-all"),
        // DXGI lists an adapter only with this renderer and a display.
        ("WINE_D3D_CONFIG", "renderer=vulkan"),
        ("VK_DRIVER_FILES", "/usr/share/vulkan/icd.d/lvp_icd.json"),
        // Microsoft's FXC and never Wine's stand-in, and no offer to fetch Mono or Gecko.
        ("WINEDLLOVERRIDES", "d3dcompiler_47=n;mscoree,mshtml="),
    ]);
    Ok(command)
}
