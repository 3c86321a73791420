//! Several real hosts on real JetStream servers. `binary/scenario.rs` also plays its files on a
//! cluster, which is how shared conveyors and queues are held to the behaviour of local ones.

mod failover;
mod flows;
mod logs;
mod rig;
mod scrap;
mod sources;
mod upgrades;
