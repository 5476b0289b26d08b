//! Recording CUDA: the driver loads us through `CUDA_INJECTION64_PATH`, and CUPTI calls us around each driver call.
//! The runtime API makes driver calls too.

#![allow(unsafe_code)]

mod arguments;
mod callbacks;
mod cupti;
mod driver;
mod graphs;
mod launch;
mod memory;
mod modules;
mod textures;
mod tuner;
mod unpack;
mod variables;
