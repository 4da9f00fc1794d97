//! A high-resolution waitable timer, which Windows' thread pool waits for.
//!
//! A thread of our own could not be joined under the loader lock, which is held while
//! thread-locals are dropped and while a plug-in is unloaded.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::null;
use std::sync::Arc;
use std::time::Duration;

use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CancelWaitableTimer, CloseThreadpoolWait,
    CreateThreadpoolWait, CreateWaitableTimerExW, PTP_CALLBACK_INSTANCE, PTP_WAIT,
    SetThreadpoolWait, SetWaitableTimer, TIMER_ALL_ACCESS, WaitForThreadpoolWaitCallbacks,
};

type Expire = Box<dyn Fn() + Send + Sync>;

pub(super) struct Alarm {
    timer: OwnedHandle,
    wait: PTP_WAIT,
    /// `wait` points to it.
    _expire: Arc<Expire>,
}

impl Alarm {
    pub(super) fn new(expire: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        // Windows 10 refuses the flag before version 1803.
        let timer = new_timer(CREATE_WAITABLE_TIMER_HIGH_RESOLUTION).or_else(|_| new_timer(0))?;
        let expire = Arc::new(Box::new(expire) as Expire);
        let context = Arc::as_ptr(&expire).cast_mut().cast();
        // SAFETY: `call` expects this context, and is not called until the wait is set.
        match unsafe { CreateThreadpoolWait(Some(call), context, null()) } {
            0 => Err(io::Error::last_os_error()),
            wait => Ok(Self { timer, wait, _expire: expire }),
        }
    }

    pub(super) fn set(&self, delay: Option<Duration>) -> io::Result<()> {
        let timer = self.timer.as_raw_handle();
        let Some(delay) = delay else {
            // SAFETY: The timer is open.
            return check(unsafe { CancelWaitableTimer(timer) });
        };
        // A negative time is relative, in units of 100 ns.
        let due = -(delay.as_nanos().div_ceil(100).clamp(1, 1 << 50) as i64);
        // SAFETY: The timer and the wait are open, and stay so until `drop` has ended the wait.
        unsafe {
            check(SetWaitableTimer(timer, &due, 0, None, null(), 0))?;
            // The pool waits for one expiry at a time.
            SetThreadpoolWait(self.wait, timer, null());
        }
        Ok(())
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: The wait is open. After these calls the pool uses neither timer nor context.
        unsafe {
            SetThreadpoolWait(self.wait, std::ptr::null_mut(), null());
            WaitForThreadpoolWaitCallbacks(self.wait, 1);
            CloseThreadpoolWait(self.wait);
        }
    }
}

unsafe extern "system" fn call(_: PTP_CALLBACK_INSTANCE, expire: *mut c_void, _: PTP_WAIT, _: u32) {
    // SAFETY: `drop` waits for this call before the `Expire` is freed.
    unsafe { (*expire.cast::<Expire>())() }
}

fn new_timer(flags: u32) -> io::Result<OwnedHandle> {
    // SAFETY: Both pointers may be null, and the result is null or a handle that nobody else owns.
    let timer = unsafe {
        HandleOrNull::from_raw_handle(CreateWaitableTimerExW(
            null(),
            null(),
            flags,
            TIMER_ALL_ACCESS,
        ))
    };
    timer.try_into().map_err(|_| io::Error::last_os_error())
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
