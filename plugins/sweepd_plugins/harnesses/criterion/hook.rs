// Compiled into criterion, which has no option to run a given number of iterations.
//
// As the program reaches each benchmark, it writes the line "at NAME" to the pipe $SWEEPD_REPLIES
// and reads commands from $SWEEPD_COMMANDS. A count runs that many iterations, and is answered with
// "ELAPSED WAITED CPU VALUE UNIT": three times in nanoseconds, and what criterion measured.
// "next" goes on to the next benchmark, and the end of the commands ends the program.
#[allow(warnings, clippy::all)]
mod sweepd {
    use crate::measurement::Measurement;
    use std::fs::File;
    use std::io::{BufRead, BufReader, Write};
    use std::mem::ManuallyDrop;
    use std::os::unix::io::FromRawFd;
    use std::time::Instant;

    fn pipe(variable: &str) -> Option<ManuallyDrop<File>> {
        let descriptor = std::env::var(variable).ok()?.parse().ok()?;
        Some(ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// How long this thread has waited for a CPU, or 0 if the kernel does not say.
    fn waited() -> u64 {
        let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        text.split(' ').nth(1).and_then(|word| word.parse().ok()).unwrap_or(0)
    }

    fn cpu_time() -> u64 {
        use std::os::raw::{c_int, c_long};
        extern "C" {
            fn clock_gettime(clock: c_int, time: *mut [c_long; 2]) -> c_int;
        }
        const CLOCK_PROCESS_CPUTIME_ID: c_int = 2;
        let mut time = [0; 2];
        unsafe { clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        time[0] as u64 * 1_000_000_000 + time[1] as u64
    }

    /// Returns false if sweepd did not start the program, so that criterion works as usual.
    pub fn serve<M: Measurement>(name: &str, measure: &M, run: &mut dyn FnMut(u64) -> f64) -> bool {
        let (commands, mut replies) = match (pipe("SWEEPD_COMMANDS"), pipe("SWEEPD_REPLIES")) {
            (Some(commands), Some(replies)) => (commands, replies),
            _ => return false,
        };
        let mut reply = |line: String| replies.write_all((line + "\n").as_bytes()).unwrap();
        reply(format!("at {}", name.replace(char::is_control, " ")));
        // A command is sent only after the last was answered, so the buffer never holds the next.
        for command in BufReader::new(&*commands).lines() {
            let iterations = match command.unwrap().parse() {
                Ok(iterations) => iterations,
                Err(_) => return true,
            };
            let (cpu_before, waited_before, started) = (cpu_time(), waited(), Instant::now());
            let mut value = [run(iterations)];
            let elapsed = started.elapsed().as_nanos();
            let (wait, cpu) = (waited().saturating_sub(waited_before), cpu_time() - cpu_before);
            let unit = measure.formatter().scale_for_machines(&mut value);
            reply(format!("{} {} {} {} {}", elapsed, wait, cpu, value[0], unit));
        }
        std::process::exit(0)
    }
}
