/** Holds 400 MiB in Java's heap, for two seconds. */
class Hold {
    static byte[][] held;

    public static void main(String[] arguments) throws InterruptedException {
        held = new byte[4096][102400];
        Thread.sleep(2000);
    }
}
