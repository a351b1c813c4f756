//! What safe code cannot do with this crate, each shown beside the nearest thing that it can.
//!
//! No guarantee rests on a destructor running.
//!
//! # A borrowed buffer in flight stays put
//!
//! Waiting gives the buffer back, and so does the end of the scope:
//!
//! ```
//! # let world = rmpi::init()?;
//! # world.send(&[7; 4], 0)?;
//! let mut data = vec![0; 4];
//! world.scope(|scope| {
//!     let (data, _) = scope.recv(&mut data, 0)?.wait()?;
//!     data[0] += 1;
//!     scope.send(data, 0)?;
//!     Ok(())
//! })?;
//! drop(data);
//! # assert_eq!(world.recv_vec::<i32>(0)?.0, [8, 7, 7, 7]);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! Until then it cannot be freed or moved,
//!
//! ```compile_fail,E0505
//! # let world = rmpi::init()?;
//! let data = vec![0; 4];
//! let borrowed = &data;
//! world.scope(|scope| {
//!     scope.send(borrowed, 0)?;
//!     drop(data);
//!     Ok(())
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! written while it is being sent,
//!
//! ```compile_fail,E0502
//! # let world = rmpi::init()?;
//! let mut data = vec![0; 4];
//! world.scope(|scope| {
//!     scope.send(&data, 0)?;
//!     data[0] += 1;
//!     Ok(())
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! or read while it is being received into, even if the handle is forgotten:
//!
//! ```compile_fail,E0502
//! # let world = rmpi::init()?;
//! let mut data = vec![0; 4];
//! world.scope(|scope| {
//!     std::mem::forget(scope.recv(&mut data, 0)?);
//!     Ok(data[0])
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! It cannot die before the scope ends,
//!
//! ```compile_fail,E0597
//! # let world = rmpi::init()?;
//! world.scope(|scope| {
//!     let mut data = vec![0; 4];
//!     world.prepare().broadcast(&mut data, 0).start_in(scope)?;
//!     Ok(())
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! and its handle cannot leave the scope:
//!
//! ```compile_fail,E0521
//! # let world = rmpi::init()?;
//! let mut escaped = None;
//! world.scope(|scope| {
//!     escaped = Some(scope.send(&0, 0)?);
//!     Ok(())
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! A view that the scope keeps borrows just the same:
//!
//! ```compile_fail,E0597
//! # let world = rmpi::init()?;
//! world.scope(|scope| {
//!     let mut data = vec![0; 4];
//!     scope.recv_view(&mut data[..], 0)?;
//!     Ok(())
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! # An owned buffer in flight is out of reach
//!
//! ```
//! # let world = rmpi::init()?;
//! let data = vec![0; 4];
//! let request = world.prepare().broadcast(data, 0).start()?;
//! let mut data = request.wait()?;
//! data[0] += 1;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! ```compile_fail,E0382
//! # let world = rmpi::init()?;
//! let mut data = vec![0; 4];
//! let request = world.prepare().broadcast(data, 0).start()?;
//! data[0] += 1;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! Forgetting the request leaks the buffer. It could not leak a borrow, so it takes none:
//!
//! ```compile_fail,E0597
//! # let world = rmpi::init()?;
//! let mut data = vec![0; 4];
//! std::mem::forget(world.prepare().broadcast(&mut data, 0).start()?);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! # A message cannot make an invalid value
//!
//! Raw receives take only types that are valid for every bit pattern. Others travel as objects,
//! which are checked:
//!
//! ```
//! #[derive(Clone, Copy, rmpi::Datatype)]
//! struct Cell { alive: u8 }
//!
//! # let world = rmpi::init()?;
//! world.send_object(&2u8, 0)?;
//! assert!(world.recv_object::<bool>(0).is_err());
//! assert_eq!(world.recv_object::<u8>(0)?.0, 2);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! ```compile_fail,E0277
//! # let world = rmpi::init()?;
//! world.recv::<bool>(0)?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! ```compile_fail,E0277
//! # let world = rmpi::init()?;
//! world.recv_into(&mut String::from("text"), 0)?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! ```compile_fail,E0277
//! #[derive(Clone, Copy, rmpi::Datatype)]
//! struct Cell { alive: bool }
//! ```
//!
//! ```compile_fail,E0277
//! #[derive(Clone, Copy, rmpi::Datatype)]
//! struct Cell { #[datatype(pod)] alive: bool }
//! ```
//!
//! ```compile_fail,E0277
//! # let world = rmpi::init()?;
//! world.recv::<rmpi::Pod<bool>>(0)?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! ```compile_fail
//! #[derive(Clone, Copy, rmpi::Datatype)]
//! enum Cell { Dead, Alive }
//! ```
//!
//! # Threads need no permission
//!
//! There are no thread levels: any thread may make any call at any time. A reduction's closure may
//! run on another thread, so it must be fit for that:
//!
//! ```
//! # let world = rmpi::init()?;
//! let modulus = std::sync::Arc::new(7);
//! let reduce = move || world.allreduce(&1, move |a: i32, b: i32| (a + b) % *modulus);
//! assert_eq!(std::thread::spawn(reduce).join().unwrap()?, 1);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! ```compile_fail,E0277
//! # let world = rmpi::init()?;
//! let modulus = std::rc::Rc::new(7);
//! world.allreduce(&1, move |a: i32, b: i32| (a + b) % *modulus)?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! # A communicator cannot outlive the runtime
//!
//! The runtime lasts as long as the process, and no value's drop shuts it down. After an explicit
//! [`finalize`](crate::finalize), calls return errors:
//!
//! ```
//! let world = rmpi::init()?;
//! rmpi::finalize()?;
//! assert!(world.send(&1, 0).is_err());
//! # Ok::<(), rmpi::Error>(())
//! ```
