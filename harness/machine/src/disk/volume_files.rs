//! The volumes of either model as files of the host, one for each.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use crashfarm_config::settings::Filesystem;
use crashfarm_core::Volumes;

use super::{image_file, tree_file};

pub fn save(volumes: &Volumes, files: Vec<File>) -> Result<()> {
    for (index, mut file) in files.into_iter().enumerate() {
        match volumes {
            Volumes::Disks(images) => image_file::save(&images[index], &file)?,
            Volumes::Trees(trees) => tree_file::write(&trees[index], &mut file)?,
        }
    }
    Ok(())
}

/// Opens what was saved of volumes whose filesystems are of the same model as `fs`.
pub fn open(fs: Filesystem, files: Vec<File>) -> Result<Volumes> {
    let files = files.into_iter();
    Ok(match fs {
        Filesystem::Posix => Volumes::Trees(files.map(tree_file::open).collect::<Result<_>>()?),
        _ => Volumes::Disks(files.map(image_file::open).collect::<Result<_, _>>()?),
    })
}

/// Copies the data of disks into one file each, so that the recordings behind them can be dropped.
pub fn flatten(mut volumes: Volumes, scratch: &Path) -> Result<Volumes> {
    if let Volumes::Disks(images) = &mut volumes {
        for image in images {
            *image = image_file::flatten(image, scratch)?;
        }
    }
    Ok(volumes)
}
