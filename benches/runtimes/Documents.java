import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.zip.Deflater;

/** Writes JSON documents and compresses them into direct buffers, and keeps the latest few. */
public final class Documents {
    private Documents() {}

    public static void main(String[] arguments) {
        ByteBuffer[] recent = new ByteBuffer[20];
        for (int round = 0; round < 4000; round++) {
            StringBuilder text = new StringBuilder("[");
            for (int line = 0; line < 4000; line++) {
                text.append("{\"item\":\"item ").append(line).append("\",\"price\":").append(line / 4.0).append("},");
            }
            Deflater deflater = new Deflater(1);
            deflater.setInput(text.toString().getBytes(StandardCharsets.UTF_8));
            deflater.finish();
            recent[round % recent.length] = ByteBuffer.allocateDirect(64 << 10);
            deflater.deflate(recent[round % recent.length]);
            deflater.end();
        }
    }
}
